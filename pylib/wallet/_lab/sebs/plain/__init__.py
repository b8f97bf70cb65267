"""The modules that SeBS would copy into a function, for a native run."""
