"""What lets a program written for JAX run unchanged: the `import jax` alias and its launcher."""
