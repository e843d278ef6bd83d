"""The function transformations and control flow."""
