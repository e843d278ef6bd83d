"""Functions in the wrapper that `interpreters.partial_eval` takes, and layers around them."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from typing import Any

from pullback.core.jaxpr import DebugInfo
from pullback.transforms.arguments import Function

__all__ = ["StoreException", "WrappedFun", "transformation2", "transformation_with_aux2", "wrap_init"]


class StoreException(Exception):  # noqa: N818 (JAX's name)
    """A layer's side result was read before the function ran."""


class Store:
    """Carries a side result, such as the structure of a flattened result, out of a call."""

    def __init__(self) -> None:
        self._values: list[Any] = []

    def store(self, value: Any) -> None:
        """Keep `value`."""
        self._values = [value]

    def __call__(self) -> Any:
        if not self._values:
            raise StoreException("Store empty: call the wrapped function before asking for its side result.")
        return self._values[0]


@dataclass(frozen=True)
class WrappedFun:
    """A function, and what error messages call it."""

    call_wrapped: Function
    debug_info: DebugInfo | None


def wrap_init(
    f: Function, params: dict[str, Any] | None = None, *, debug_info: DebugInfo | None = None
) -> WrappedFun:
    """Wrap `f`, with the keyword arguments `params` fixed."""
    return WrappedFun(partial(f, **params) if params else f, debug_info)


def transformation2(layer: Function) -> Callable[..., WrappedFun]:
    """Turn `layer(function, *static, *args)` into a map from `(wrapped, *static)` to a `WrappedFun`."""
    return lambda fun, *static: WrappedFun(partial(layer, fun.call_wrapped, *static), fun.debug_info)


def transformation_with_aux2(layer: Function) -> Callable[..., tuple[WrappedFun, Store]]:
    """Like `transformation2`, for `layer(function, store, *static, *args)`. Call the store to read it."""

    def wrap(fun: WrappedFun, *static: Any) -> tuple[WrappedFun, Store]:
        store = Store()
        return transformation2(layer)(fun, store, *static), store

    return wrap
