"""Machine-learning operators other than products, as natural loops, against PyTorch."""
