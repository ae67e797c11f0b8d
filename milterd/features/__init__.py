"""A read message in, named features out."""
