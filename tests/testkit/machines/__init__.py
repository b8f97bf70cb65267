"""Drives an emulated VM from its host and from its guest."""
