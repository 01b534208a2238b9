"""Files to and from messages and arrays."""
