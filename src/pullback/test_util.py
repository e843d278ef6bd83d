"""Checks derivatives against central differences, in random directions that are the same on every run."""

from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

import numpy as np
from numpy.typing import NDArray

from pullback.core import dtypes
from pullback.core.lists import cut, interleave, partition
from pullback.core.pytree import tree_leaves, tree_map
from pullback.core.values import typeof
from pullback.transforms.arguments import Function, flatten_arrays
from pullback.transforms.derivatives import jvp, vjp

__all__ = ["check_grads", "check_jvp", "check_vjp"]

_STEP = 1e-4
# At `_STEP`, rounding alone moves a float32 difference quotient by 1e-3 of the function's value, which is
# about the tolerance. This step is near the cube root of float32's epsilon, where the total error is least.
_LONG_STEP = 4e-3
_TOLERANCES = {"bfloat16": 1e-1, "float16": 1e-2, "float32": 2e-3, "complex64": 1e-3}
_DOUBLE_TOLERANCE = 1e-5

# A number, a number for each dtype, or None for the default.
Tolerance = float | dict[Any, float] | None


def _is_inexact(x: Any) -> bool:
    return typeof(x).dtype in dtypes.INEXACT


def _wide(x: Any) -> NDArray[Any]:
    return np.asarray(x).astype(np.complex128 if typeof(x).dtype in dtypes.COMPLEX else np.float64)


def _direction(generator: np.random.Generator, tree: Any) -> Any:
    def draw(x: Any) -> NDArray[Any]:
        aval = typeof(x)
        if not _is_inexact(x):
            return np.zeros(aval.shape, dtypes.float0)
        # A component near zero would hide a wrong derivative, the more so in the products of higher orders.
        shape = (2, *aval.shape)
        real, imaginary = generator.uniform(0.5, 1.25, shape) * generator.choice([-1, 1], shape)
        return np.asarray(real + 1j * imaginary if aval.dtype in dtypes.COMPLEX else real).astype(aval.dtype)

    return tree_map(draw, tree)


def _differences(f: Function, args: Any, direction: Any, step: float) -> list[NDArray[Any]]:
    """Return the derivative along `direction` of each inexact leaf of the result."""

    def moved(distance: float, x: Any, dx: Any) -> Any:
        return np.asarray(_wide(x) + distance * _wide(dx)).astype(dx.dtype) if _is_inexact(x) else x

    ahead, behind = (_inexact_leaves(f(*tree_map(partial(moved, h), args, direction))) for h in (step, -step))
    return [(_wide(a) - _wide(b)) / (2 * step) for a, b in zip(ahead, behind, strict=True)]


def _inexact_leaves(tree: Any) -> list[Any]:
    return list(filter(_is_inexact, tree_leaves(tree)))


def _tolerance(given: Tolerance, dtype: Any) -> float:
    default = _TOLERANCES.get(dtype.name, _DOUBLE_TOLERANCE)
    if isinstance(given, dict):
        return {np.dtype(key): value for key, value in given.items()}.get(dtype, default)
    return default if given is None else given


def _assert_close(found: Any, expected: Any, dtype: Any, atol: Tolerance, rtol: Tolerance, what: str) -> None:
    if np.shape(found) != np.shape(expected):
        raise AssertionError(f"{what}: the shape is {np.shape(found)}, but should be {np.shape(expected)}.")
    # JAX's users choose tolerances on the understanding that they are multiplied by the size.
    absolute, relative = (_tolerance(given, dtype) * np.size(found) for given in (atol, rtol))
    np.testing.assert_allclose(found, expected, rtol=relative, atol=absolute, err_msg=what)


def _assert_same_result(found: Any, expected: Any, atol: Tolerance, rtol: Tolerance, what: str) -> None:
    for x, y in zip(_inexact_leaves(found), _inexact_leaves(expected), strict=True):
        if typeof(x).dtype != typeof(y).dtype:
            raise AssertionError(f"{what}: the type is {typeof(x)}, but the function returns {typeof(y)}.")
        _assert_close(_wide(x), _wide(y), typeof(x).dtype, atol, rtol, what)


def check_jvp(
    f: Function,
    f_jvp: Function,
    args: Sequence[Any],
    atol: Tolerance = None,
    rtol: Tolerance = None,
    eps: float = _STEP,
    err_msg: str = "",
) -> None:
    """Raise `AssertionError` unless `f_jvp(args, tangents)` gives the result of `f` and its derivative."""
    direction = _direction(np.random.default_rng(0), args)
    out, tangent = f_jvp(args, direction)
    _assert_same_result(out, f(*args), atol, rtol, f"{err_msg} primal")
    for found, expected in zip(_inexact_leaves(tangent), _differences(f, args, direction, eps), strict=True):
        _assert_close(_wide(found), expected, typeof(found).dtype, atol, rtol, f"{err_msg} tangent")


def _inner_product(xs: Sequence[Any], ys: Sequence[Any]) -> float:
    # A VJP is the transpose of the JVP, not its adjoint, so neither side is conjugated.
    return sum(float(np.sum(x * _wide(y)).real) for x, y in zip(xs, ys, strict=True))


def check_vjp(
    f: Function,
    f_vjp: Function,
    args: Sequence[Any],
    atol: Tolerance = None,
    rtol: Tolerance = None,
    eps: float = _STEP,
    err_msg: str = "",
) -> None:
    """Raise `AssertionError` unless `f_vjp(*args)` gives the result of `f` and its transposed derivative."""
    generator = np.random.default_rng(0)
    out, pull = f_vjp(*args)
    _assert_same_result(out, f(*args), atol, rtol, f"{err_msg} primal")
    direction, cotangent = _direction(generator, args), _direction(generator, out)
    found = _inner_product(list(map(_wide, _inexact_leaves(pull(cotangent)))), _inexact_leaves(direction))
    expected = _inner_product(_differences(f, args, direction, eps), _inexact_leaves(cotangent))
    involved = [typeof(x).dtype for x in _inexact_leaves((args, out))]
    coarsest = max(involved, key=partial(_tolerance, None), default=dtypes.FLOAT32)
    _assert_close(found, expected, coarsest, atol, rtol, f"{err_msg} cotangent projection")


def _forward_derivative(f: Function, *args: Any) -> Any:
    primals, tangents = cut(args, len(args) // 2)
    return jvp(f, primals, tangents)[1]


def _reverse_derivative(f: Function, *args: Any) -> Any:
    # A cotangent that depends on the arguments has the next order differentiate by it as well.
    out, pull = vjp(f, *args)
    return pull(out)


def check_grads(
    f: Function,
    args: Sequence[Any],
    order: int,
    modes: Sequence[str] = ("fwd", "rev"),
    atol: Tolerance = None,
    rtol: Tolerance = None,
    eps: float | None = None,
) -> None:
    """Raise `AssertionError` unless every sequence of up to `order` of the `modes` is right about `f`.

    Without `eps`, a check that fails with a step of 1e-4 is repeated with one that suits float32.
    """
    chosen = {modes} if isinstance(modes, str) else set(modes)
    if order < 1 or not chosen or not chosen <= {"fwd", "rev"}:
        raise ValueError(
            f"check_grads: order={order} and modes={modes} cannot be checked. "
            "Give an order of at least 1, and 'fwd', 'rev' or both."
        )
    leaves, in_tree = flatten_arrays(tuple(args), "check_grads: args")
    flags = list(map(_is_inexact, leaves))
    fixed, varied = partition(flags, leaves)

    def flat(*xs: Any) -> list[Any]:
        return _inexact_leaves(f(*in_tree.unflatten(interleave(flags, fixed, xs))))

    def attempt(check: Callable[..., None], *subject: Any, err_msg: str) -> None:
        try:
            check(*subject, atol, rtol, _STEP if eps is None else eps, err_msg)
        except AssertionError:
            if eps is not None:
                raise
            check(*subject, atol, rtol, _LONG_STEP, err_msg)

    def descend(function: Function, xs: tuple[Any, ...], name: str, remaining: int) -> None:
        if "fwd" in chosen:
            attempt(check_jvp, function, partial(jvp, function), xs, err_msg=f"JVP{name}")
            if remaining:
                both = (*xs, *_direction(np.random.default_rng(remaining), xs))
                descend(partial(_forward_derivative, function), both, f" of JVP{name}", remaining - 1)
        if "rev" in chosen:
            attempt(check_vjp, function, partial(vjp, function), xs, err_msg=f"VJP{name}")
            if remaining:
                descend(partial(_reverse_derivative, function), xs, f" of VJP{name}", remaining - 1)

    descend(flat, tuple(varied), "", order - 1)
