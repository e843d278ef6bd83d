"""orbax imports this module, and uses it only on Pathways clusters."""
