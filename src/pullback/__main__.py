"""`python -m pullback`: run a JAX program on pullback."""

from pullback.compat.launcher import main

if __name__ == "__main__":
    main()
