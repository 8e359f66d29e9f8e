"""Keeps a fork from happening while another thread compiles.

The child would inherit the locks that the thread holds, such as LLVM's and those of the modules
that it is importing, but not the thread that would release them.
"""

import logging  # noqa: F401 - its own hook must run after ours, as a compiling thread may log
import os
import threading

# Whoever holds it must not wait for another thread. It also gives LLVM one module at a time.
COMPILER_LOCK = threading.RLock()

# Hooks that run before a fork do so in reverse order. This module loads first, so the wait for
# streams, whose threads may need the lock, comes before this hook.
os.register_at_fork(
    before=COMPILER_LOCK.acquire,
    after_in_parent=COMPILER_LOCK.release,
    after_in_child=COMPILER_LOCK.release,
)
