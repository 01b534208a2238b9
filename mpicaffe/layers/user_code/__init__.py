"""Finding out what a layer that a user wrote keeps between batches, and saving it."""
