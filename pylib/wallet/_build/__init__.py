"""Builders of everything that runs on a node: the guest image, zygotes and function bundles."""
