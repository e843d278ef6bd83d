"""For chex. Its `restrict_backends` would restrict nothing, silently, if it found no compiler here."""

from typing import NoReturn


def __getattr__(name: str) -> NoReturn:
    if name == "backend_compile_and_load":
        raise NotImplementedError(
            "pullback does not support intercepting XLA's compiler, as chex.restrict_backends does. "
            "Leave it out: everything is compiled for 'cpu'."
        )
    raise AttributeError(f"module 'jax._src.compiler' has no attribute {name!r}")
