"""What runs inside a Python zygote: it imports a function and serves its requests."""
