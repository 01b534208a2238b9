"""What the benchmark commands share, and the PyTorch programs that they compare with."""
