"""The lock around LLVM, in a module that loads with Opsmith.

Hooks that run before a fork do so in reverse order. This one must come after the wait for streams,
whose threads may need the lock.
"""

import os
import threading

LLVM_LOCK = threading.Lock()  # a target machine serves one module at a time
os.register_at_fork(
    before=LLVM_LOCK.acquire, after_in_parent=LLVM_LOCK.release, after_in_child=LLVM_LOCK.release
)
