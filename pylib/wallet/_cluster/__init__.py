"""Nodes as Ray Serve replicas, behind one address. Only `replica` and `replicas` import Ray."""
