"""Traps that array libraries have fallen into. Each answer comes from NumPy, SciPy or a closed form."""
