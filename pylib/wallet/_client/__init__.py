"""The user's end of docs/protocol.md, and its transport. It runs on any operating system."""
