"""equinox imports this module. It looks for nothing in it that a synchronous runtime has."""
