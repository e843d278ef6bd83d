"""For orbax."""
