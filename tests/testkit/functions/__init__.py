"""Functions for tests, and ways to run them without a node."""
