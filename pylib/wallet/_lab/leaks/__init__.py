"""`wallet leaks`: finds the state that one request to a handler leaves for a later one."""
