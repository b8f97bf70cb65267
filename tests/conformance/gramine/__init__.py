"""`make gramine-suites`: Gramine's regression tests, on Linux and in a trustlet."""
