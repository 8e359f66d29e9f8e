"""What the passes may ask about a program. Nothing here changes one."""
