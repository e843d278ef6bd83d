"""Finds the operation of the user's that made a NaN or an infinity, in compiled and in eager code."""
