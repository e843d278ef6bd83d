"""The primitives, one family to a file, each with all of its rules."""
