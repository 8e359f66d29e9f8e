"""`python -m opsmith` is the `opsmith` command."""

from .cli import main

main()
