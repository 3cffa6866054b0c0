"""A run on disk, and the process that works on it."""
