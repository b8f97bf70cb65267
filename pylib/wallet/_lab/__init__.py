"""Benchmarks, SeBS, the simulator and the leak finder. Only their commands import them."""
