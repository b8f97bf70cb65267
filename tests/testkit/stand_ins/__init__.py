"""What takes the place of a node, of one of its parts, or of an outside server."""
