"""The experiments, which run in a node's guest. Each is a function from a `Lab` to raw samples.

Times are in seconds and sizes in bytes. Requests are sealed before the clock starts, and replies
are opened and checked after it stops, for Wallet and its baselines alike.
"""
