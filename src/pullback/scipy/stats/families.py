"""Makes the module of a distribution from the formulas of its standard form.

The factories add promotion, location and scale, the values outside the support, NaN for parameters out of
range, and each function that follows from the given ones.
"""

import inspect
import math
import operator
import sys
from collections.abc import Callable, Sequence
from functools import reduce
from importlib.machinery import ModuleSpec
from math import inf, nan
from types import ModuleType
from typing import Any

from pullback import lax
from pullback.core.values import Array
from pullback.lax.special.expansion import where
from pullback.numpy.replay import replayed
from pullback.scipy.special.promotion import promote_real

Formula = Callable[..., Any]

_PACKAGE = "pullback.scipy.stats"
_MEANINGS = {
    "pdf": "the density",
    "logpdf": "the logarithm of the density",
    "pmf": "the probability mass",
    "logpmf": "the logarithm of the probability mass",
    "cdf": "the cumulative probability",
    "logcdf": "the logarithm of the cumulative probability",
    "sf": "the probability of exceeding a value",
    "logsf": "the logarithm of the probability of exceeding a value",
    "ppf": "the quantile, which inverts `cdf`,",
    "isf": "the quantile from above, which inverts `sf`,",
    "entropy": "the entropy",
}
# The values below the support and above it.
_OUTSIDE = {
    "pdf": (0, 0),
    "logpdf": (-inf, -inf),
    "cdf": (0, 1),
    "logcdf": (-inf, 0),
    "sf": (1, 0),
    "logsf": (0, -inf),
}
_DEFAULTS = {"loc": 0, "scale": 1}
_STANDARD: Any = tuple(_DEFAULTS.values())


def new_module(name: str, title: str) -> Any:
    """Return an empty module that an import statement finds."""
    module = sys.modules[f"{_PACKAGE}.{name}"] = ModuleType(
        f"{_PACKAGE}.{name}", f"The {title} distribution."
    )
    module.__spec__ = ModuleSpec(module.__name__, None)
    return module


def publish(module: Any, kind: str, parameters: list[str], formula: Formula) -> None:
    """Give `module` the function `kind`, which passes its arguments to `formula` as floats of one dtype."""
    name = f"{module.__name__.rpartition('.')[2]}.{kind}"
    keyword, empty = inspect.Parameter.POSITIONAL_OR_KEYWORD, inspect.Parameter.empty
    signature = inspect.Signature(
        [inspect.Parameter(each, keyword, default=_DEFAULTS.get(each, empty)) for each in parameters]
    )
    compute: Formula = replayed(lambda *args: formula(*promote_real(name, *args)))

    def function(*args: Any, **kwargs: Any) -> Any:
        if kwargs or len(args) != len(parameters):
            try:
                bound = signature.bind(*args, **kwargs)
            except TypeError as error:
                raise TypeError(f"{name}{signature}: {error}") from None
            bound.apply_defaults()
            args = bound.args
        return compute(*args)

    function.__name__ = function.__qualname__ = kind
    function.__module__, vars(function)["__signature__"] = module.__name__, signature
    function.__doc__ = f"Return {_MEANINGS[kind]} of t{module.__doc__[1:]}"
    setattr(module, kind, function)


def log_complement(logarithm: Array) -> Array:
    """Return `log(1 - exp(logarithm))`."""
    near = logarithm > -math.log(2)
    small = lax.log(-lax.expm1(where(near, logarithm, -1)))
    return where(near, small, lax.log1p(-lax.exp(where(near, -1, logarithm))))


def _logarithm(own: Formula, other: Formula) -> Formula:
    """Return the logarithm of one tail. Where that tail is near 1, the digits are in the other."""

    def formula(*args: Array) -> Array:
        value = own(*args)
        small = value < 0.5
        return where(small, lax.log(where(small, value, 1)), lax.log1p(-where(small, 0, other(*args))))

    return formula


def _completed(forms: dict[str, Formula], symmetric: bool) -> dict[str, Formula]:
    """Return the given formulas and those that follow from them."""
    offer = forms.setdefault

    def mirrored(formula: Formula) -> Formula:
        return lambda x, *shapes: formula(-x, *shapes)

    def then(last: Formula, first: Formula) -> Formula:
        return lambda *args: last(first(*args))

    if symmetric:
        for left, right in (("cdf", "sf"), ("logcdf", "logsf")):
            if left in forms:
                offer(right, mirrored(forms[left]))
        if "ppf" in forms:
            offer("isf", then(lambda x: 0 - x, forms["ppf"]))
    for kind in ("pdf", "cdf", "sf"):
        if f"log{kind}" in forms:
            offer(kind, then(lax.exp, forms[f"log{kind}"]))
    for own, other in (("cdf", "sf"), ("sf", "cdf")):
        if own not in forms and f"log{other}" in forms:
            offer(own, then(lambda x: 0 - lax.expm1(x), forms[f"log{other}"]))
            offer(f"log{own}", then(log_complement, forms[f"log{other}"]))
        elif own in forms and other in forms:
            offer(f"log{own}", _logarithm(forms[own], forms[other]))
    return forms


def _all_positive(*shapes: Array) -> Any:
    return reduce(operator.and_, [shape > 0 for shape in shapes]) if shapes else True


def _or_nan(valid: Any, value: Array) -> Array:
    return value if valid is True else where(valid, value, nan)


def _on_support(kind: str, formula: Formula, support: Any, z: Array, shapes: Sequence[Array]) -> Array:
    if support is None:
        return formula(z, *shapes)  # type: ignore[no-any-return]
    low, high, harmless = support(*shapes) if callable(support) else support
    if kind.endswith("pdf"):
        below, above = (z < low) | (z == -inf), (z > high) | (z == inf)
    else:
        below, above = z <= low, z >= high
    # Outside, the formula gets a harmless point, so that its derivatives stay finite.
    inside = formula(where(below | above, harmless, z), *shapes)
    return where(below, _OUTSIDE[kind][0], where(above, _OUTSIDE[kind][1], inside))


def continuous(
    name: str,
    title: str,
    shapes: str = "",
    *,
    support: Any = None,
    valid: Formula = _all_positive,
    symmetric: bool = False,
    located: bool = True,
    signed_scale: bool = False,
    probability: str = "q",
    **forms: Formula,
) -> Any:
    """Return the module of a continuous distribution. Each of `forms` takes a point and the shape parameters.

    `support` is its two ends and a point between them, or a function that gives those from the shapes.
    With `signed_scale`, the density takes the magnitude of a negative scale, as JAX's does. `probability`
    names the first argument of the quantile functions.
    """
    module = new_module(name, title)

    def placed(kind: str, formula: Formula) -> Formula:
        def function(x: Array, *parameters: Array) -> Array:
            own, (loc, scale) = (parameters[:-2], parameters[-2:]) if located else (parameters, _STANDARD)
            if kind in ("ppf", "isf"):
                return _or_nan(
                    valid(*own) & (scale > 0) & (x >= 0) & (x <= 1), formula(x, *own) * scale + loc
                )
            value = _on_support(kind, formula, support, (x - loc) / scale, own)
            if not kind.endswith("pdf"):
                return _or_nan(valid(*own) & (scale > 0), value)
            size = abs(scale) if signed_scale else _or_nan(scale > 0, scale)
            if located:
                value = value / size if kind == "pdf" else value - lax.log(size)
            return _or_nan(valid(*own), value)

        return function

    for kind, formula in _completed(forms, symmetric).items():
        first = probability if kind in ("ppf", "isf") else "x"
        publish(
            module, kind, [first, *shapes.split(), *(_DEFAULTS if located else ())], placed(kind, formula)
        )
    return module


def discrete(name: str, title: str, shapes: str, support: Formula, valid: Formula, logpmf: Formula) -> Any:
    """Return the module of a distribution on the whole numbers between the ends `support(*shapes)`."""
    module = new_module(name, title)

    def placed(k: Array, *parameters: Array) -> Array:
        *own, loc = parameters
        k, (low, high) = k - loc, support(*own)
        outside = (k < low) | (k > high) | (lax.floor(k) < k) | (k == inf)
        return _or_nan(valid(*own), where(outside, -inf, logpmf(where(outside, low, k), *own)))

    publish(module, "logpmf", ["k", *shapes.split(), "loc"], placed)
    publish(module, "pmf", ["k", *shapes.split(), "loc"], lambda *args: lax.exp(placed(*args)))
    return module
