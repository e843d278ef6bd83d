"""Makes NumPy-style functions of primitives, with a short path for operands that need no promotion."""

from collections.abc import Callable
from typing import Any, NamedTuple

from pullback.core import dtypes
from pullback.core.dtypes import DType
from pullback.core.tracebacks import hide_frames
from pullback.core.tracing import ambient
from pullback.core.values import Array, Value
from pullback.numpy.promotion import Widening, literal, promote
from pullback.numpy.replay import replayed
from pullback.primitives.elementwise import Elementwise

Unary = Callable[[Any], Array]
Binary = Callable[[Any, Any], Array]

_NUMBERS = frozenset(dtypes.PYTHON_SCALARS)


def named(function: Any, name: str, doc: str) -> Any:
    """Give a generated function its public name and docstring."""
    function.__name__ = function.__qualname__ = name
    function.__doc__, function.__module__ = doc, "pullback.numpy"  # Where pickle looks the name up.
    return function


def _unchanged_by(widen: Widening | None, primitive: Elementwise) -> frozenset[DType]:
    return frozenset(dtype for dtype in primitive.accepted if widen is None or widen(dtype) is dtype)


def unary(
    name: str, primitive: Elementwise, doc: str, widen: Widening | None = None, otherwise: Unary | None = None
) -> Unary:
    """Return the function that applies `primitive`, or `otherwise` for dtypes that it does not accept."""
    direct = _unchanged_by(widen, primitive)

    def function(x: Any, /) -> Any:
        try:
            if not (isinstance(x, Value) and x.aval.dtype in direct):
                [x] = promote(name, x, widen=widen)
                if otherwise is not None and x.dtype not in direct:
                    return otherwise(x)
            return ambient.trace.process_primitive(primitive, (x,), {})
        except Exception as error:
            hide_frames(error)
            raise

    return named(function, name, doc)  # type: ignore[no-any-return]


class Shortcut(NamedTuple):
    """A primitive that is all of a binary function when both operands have one of the dtypes `direct`."""

    primitive: Elementwise
    direct: frozenset[DType]

    def before(self, general: Binary) -> Binary:
        """Return the function that takes the shortcut where it can, and calls `general` elsewhere."""
        primitive, direct = self

        def function(x: Any, y: Any, /) -> Any:
            try:
                if isinstance(x, Value):
                    left = x.aval
                    if left.dtype in direct:
                        if isinstance(y, Value):
                            right = y.aval
                            if left is right or (
                                left.dtype is right.dtype
                                and (left.ndim == right.ndim or not left.ndim * right.ndim)
                            ):
                                return ambient.trace.process_primitive(primitive, (x, y), {})
                        elif type(y) in _NUMBERS and (scalar := literal(y, left.dtype)) is not None:
                            return ambient.trace.process_primitive(primitive, (x, scalar), {})
                elif type(x) in _NUMBERS and isinstance(y, Value) and y.aval.dtype in direct:
                    if (scalar := literal(x, y.aval.dtype)) is not None:
                        return ambient.trace.process_primitive(primitive, (scalar, y), {})
                return general(x, y)
            except Exception as error:
                hide_frames(error)
                raise

        return function


# By function name, so that an operator takes the same shortcut without another call in between.
shortcuts: dict[str, Shortcut] = {}


def with_shortcut(name: str, shortcut: Shortcut, general: Binary, doc: str) -> Binary:
    """Return the public function `name`, which is `general` with a shortcut."""
    shortcuts[name] = shortcut
    return named(shortcut.before(general), name, doc)  # type: ignore[no-any-return]


def binary(
    name: str,
    primitive: Elementwise,
    doc: str,
    widen: Widening | None = None,
    otherwise: Binary | None = None,
) -> Binary:
    """Like `unary`, for two operands, which are promoted and broadcast."""
    direct = _unchanged_by(widen, primitive)

    @replayed
    def general(x: Any, y: Any) -> Array:
        x, y = promote(name, x, y, widen=widen)
        return primitive.apply(x, y) if otherwise is None or x.dtype in direct else otherwise(x, y)

    return with_shortcut(name, Shortcut(primitive, direct), general, doc)
