"""Traces, which interpret primitives, and the tracers that stand for values while they do."""

from __future__ import annotations

import gc
import threading
from collections.abc import Callable, Hashable, Iterator, Sequence
from contextlib import contextmanager
from typing import TYPE_CHECKING, Any, NamedTuple

from numpy.typing import NDArray

from pullback.core import errors
from pullback.core.config import settings
from pullback.core.leaks import path_to
from pullback.core.source import Source, users_source
from pullback.core.values import Array, Value, as_array

if TYPE_CHECKING:
    from pullback.core.primitive import Primitive


class Trace:
    """An interpreter of primitives. `with trace:` makes it the one that this thread's operations go to."""

    name = "a transformation"
    # Whether the function under this trace has returned, after which its tracers must not be used.
    finished = False

    def process_primitive(self, primitive: Primitive, args: Sequence[Any], params: dict[str, Any]) -> Any:
        """Apply `primitive` to arrays and tracers."""
        raise NotImplementedError

    @property
    def main(self) -> object:
        """What traces that interpret the same transformation have in common."""
        return getattr(self, "tag", self)

    def call(self, function: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Any:
        """Return the result of a call whose operations go to this trace."""
        outer, ambient.trace = ambient.trace, self
        try:
            return function(*args, **kwargs)
        finally:
            ambient.trace = outer

    def __enter__(self) -> None:
        self._outer = ambient.trace
        ambient.trace = self

    def __exit__(self, *exception: object) -> None:
        ambient.trace = self._outer
        self.finished = True
        if settings.check_tracer_leaks and exception[0] is None:
            self._check_for_leaks()

    def _check_for_leaks(self) -> None:
        if leak := path_to([each for each in gc.get_referrers(self) if issubclass(type(each), Tracer)]):
            path, tracer = leak
            raise errors.UnexpectedTracerError(
                f"Leaked trace of {self.name}. Leaked tracer: {path} holds {tracer!r}.\n"
                f"{tracer.origin()}\nReturn the value from the transformed function; do not store it."
            )


class TraceTag:
    """Marks the tracers of one transformation, which may be interpreted by several traces in turn."""


class NamedAxis(NamedTuple):
    """A mapped axis that collectives can refer to."""

    name: Hashable
    size: int
    # Whether types say which values vary along it, as those of a `shard_map` with `check_vma` do.
    is_tracked: bool = False


class _Ambient(threading.local):
    # The runtime sets both class attributes to the eager trace.
    trace: Trace
    eager: Trace
    axes: tuple[NamedAxis, ...] = ()
    # The line to blame for new equations while recorded ones are replayed.
    source: Source | None = None
    # Whether a primitive's derivative is being worked out.
    in_derivative = False
    # Whether operations on concrete arrays run at once although a function is being staged.
    fold_constants = False


ambient = _Ambient()


def install_eager_trace(trace: Trace) -> None:
    """Set the trace that is current outside all transformations."""
    _Ambient.trace = _Ambient.eager = trace


@contextmanager
def ambient_set(**values: Any) -> Iterator[None]:
    """Replace attributes of `ambient` for the length of a `with` block."""
    before = {name: getattr(ambient, name) for name in values}
    vars(ambient).update(values)
    try:
        yield
    finally:
        vars(ambient).update(before)


_REMEDIES = {
    "bool": (
        errors.TracerBoolConversionError,
        "Attempted boolean conversion of traced array",
        "Branch with jnp.where or lax.cond, and loop with lax.while_loop. For `and`, `or`, `not` and `max`, "
        "write &, |, ~ and jnp.maximum",
    ),
    "index": (
        errors.TracerIntegerConversionError,
        "The __index__() method was called on traced array",
        "Index a jax array rather than a list or a NumPy array, and loop with lax.fori_loop",
    ),
    "array": (
        errors.TracerArrayConversionError,
        "The numpy.ndarray conversion method __array__() was called on traced array",
        "Call jax.numpy rather than NumPy, convert a NumPy array with jnp.asarray before you index it, or "
        "wrap the call in jax.pure_callback",
    ),
}


def _remedy_for(use: str) -> str:
    if use.startswith("the format"):
        return 'Print it when the program runs, with jax.debug.print("{:.2f}", x)'
    if use.endswith("size="):
        return "Fix the length of the result with size=, or keep the shape with jnp.where(mask, x, y)"
    if use.endswith("()"):
        return "Keep it an array: call jax.numpy rather than math, and change the dtype with x.astype"
    return "Compute it from Python numbers or from shapes, which are known"


class Tracer(Value):
    """A stand-in for an array inside a transformation."""

    __slots__ = ("_trace",)
    _trace: Trace
    # The attributes that hold the arrays, or the tracers of outer transformations, that it carries.
    carried: tuple[str, ...] = ()

    def known_value(self) -> Array | None:
        """Return the concrete array that this tracer stands for, if there is one."""
        return None

    def origin(self) -> str:
        """Say why the value is not known, for an error message."""
        return f"The value is traced by {self._trace.name}."

    def concrete(self, use: str) -> NDArray[Any]:
        known = self.known_value()
        # Turning a differentiated value into a float or a NumPy array would silently drop its derivative.
        if known is not None and use in ("bool", "index", "int()"):
            return known.concrete(use)
        raise self.concretization_error(use)

    def concretization_error(self, use: str) -> Exception:
        """Return the error for needing this tracer's contents for `use`."""
        if self._trace.finished:
            return self.escape_error()
        general = (
            errors.ConcretizationTypeError,
            f"Abstract tracer value encountered where concrete value is expected: {use} got a traced array",
            _remedy_for(use),
        )
        error, cause, remedy = _REMEDIES.get(use, general)
        source = users_source()
        return error(
            f"{cause} with shape {self.aval}{f' at {source.quoted()}' if source else '.'}\n{self.origin()}\n"
            f"{remedy}. Under jit, an argument that seldom changes can instead be listed in static_argnums."
        )

    def escape_error(self) -> Exception:
        """Return the error for using this tracer outside its transformation."""
        return errors.UnexpectedTracerError(
            f"A traced value of type {self.aval} escaped from {self._trace.name} and was used at "
            f"{users_source()}.\n{self.origin()}\n"
            "Return the value from the transformed function; "
            "do not store it in a global, a list or an object."
        )

    def __repr__(self) -> str:
        return f"{type(self).__name__}<{'~' * self.weak_type}{self.aval}>"

    def __format__(self, spec: str) -> str:
        return format(self.concrete(f"the format {spec!r}"), spec) if spec else repr(self)

    def __reduce__(self) -> str:
        raise self.concretization_error("pickle")


def known_value(x: Any) -> Array | None:
    """Return the concrete array that `x` is or stands for, or None if it is traced abstractly."""
    return x.known_value() if isinstance(x, Tracer) else as_array(x)


def is_concrete(x: Any) -> bool:
    """Tell whether the contents of `x` are known."""
    return not isinstance(x, Tracer) or x.known_value() is not None


def concrete_or_error(force: Callable[[Any], Any] | None, val: Any, context: str = "") -> Any:
    """Return `force(val)`, or raise `ConcretizationTypeError`, naming `context`, if `val` is abstract."""
    if isinstance(val, Tracer):
        known = val.known_value()
        if known is None:
            raise val.concretization_error(context or "a static argument")
        val = known
    return val if force is None else force(val)
