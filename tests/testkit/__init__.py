"""What the tests share. Nothing in this package is a test."""

from pathlib import Path

TESTS = Path(__file__).parents[1]
