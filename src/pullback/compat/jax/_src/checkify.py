"""For flax.nnx."""

from pullback.experimental.checkify import Error, checkify, user_checks
from pullback.experimental.checkify.errors import CheckFailure as JaxException

__all__ = ["Error", "JaxException", "checkify", "user_checks"]
