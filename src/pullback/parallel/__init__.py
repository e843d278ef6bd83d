"""Functions that run once on each device. There is one, so a mapped axis has size 1."""
