"""The node agent: serves the monitor over HTTP from inside the guest. It is not trusted."""
