"""The provider's and the user's end of the protocol in docs/protocol.md."""
