"""An app's stored data: the node's service for it, and the provider's way in from the host."""
