"""Ways to look at a function: what it computes, and what the compiler makes of it."""
