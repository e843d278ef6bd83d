"""Code generators and their run-time support."""
