"""Merging the programs of a graph's nodes, so that values between them stay in registers."""
