"""Python source to IR, by evaluating it on symbolic values; and the interpreter."""
