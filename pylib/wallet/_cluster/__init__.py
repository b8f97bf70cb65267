"""Nodes as Ray Serve replicas, behind one address.

Only `chooser`, `replica` and `replicas` import Ray.
"""
