"""For numpyro, whose optimizers and flows are built on these."""
