"""One module for each command, named after it, and imported only when it is needed."""
