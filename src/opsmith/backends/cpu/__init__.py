"""The CPU back end: IR, through our vectoriser and LLVM, to an image of machine code."""
