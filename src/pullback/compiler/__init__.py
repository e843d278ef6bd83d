"""The loop IR and the passes over it that no target changes."""
