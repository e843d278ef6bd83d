"""Names that a library needs in order to be imported, for features that pullback lacks."""

from collections.abc import Callable
from typing import Any, NoReturn


def refusing(feature: str, remedy: str) -> Callable[..., NoReturn]:
    """Return a function, fit to be a method or a constructor too, that says `feature` is unsupported."""

    def refuse(*args: Any, **kwargs: Any) -> NoReturn:
        raise NotImplementedError(f"pullback does not support {feature}. {remedy}")

    return refuse
