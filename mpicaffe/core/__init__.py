"""Blobs, the flat parameter space, and what every layer is handed."""
