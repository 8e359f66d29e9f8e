"""The driver: from a specialised program to loadable code, through the disk cache."""
