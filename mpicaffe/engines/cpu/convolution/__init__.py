"""The cpu engine's convolutions: an algorithm to a file, with its parts under its name."""
