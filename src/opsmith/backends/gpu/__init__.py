"""Programs as C for a GPU, in two dialects, and the steps with which the host launches it."""
