"""From a database to batches: source, sampler, transformer and prefetch thread."""
