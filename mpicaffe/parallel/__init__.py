"""Ranks working together. Nothing outside this package imports mpi4py."""
