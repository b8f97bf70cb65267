"""A built app: what the builders make, and what a provider deploys, also inside a guest."""
