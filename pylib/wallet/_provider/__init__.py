"""The provider's end of docs/protocol.md: an app's keys, and deploying it."""
