"""Finds the nodes that a user names, one or a whole cluster's, and keeps an app on them."""
