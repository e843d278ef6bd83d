"""The formula of each elementwise primitive."""

from __future__ import annotations

from collections.abc import Callable
from functools import partial

from pullback.core import dtypes
from pullback.core.dtypes import DType
from pullback.core.jaxpr import JaxprEqn
from pullback.inspect.latex.arithmetic import IMAGINARY, add, as_term, divide, multiply, power, subtract
from pullback.inspect.latex.functions import both, call, cases, clamp, compare, negate, where
from pullback.inspect.latex.terms import EQUAL, GREATER, LESS, Term

Rule = Callable[..., Term]

RELATIONS = {"eq": EQUAL, "ne": LESS | GREATER, "lt": LESS, "le": LESS | EQUAL, "gt": GREATER}
RELATIONS["ge"] = GREATER | EQUAL

_CALLED = """
    abs sign max min floor ceil is_finite real imag conj rem sqrt cbrt exp log log2 log10 logistic sin cos tan
    asin acos atan atan2 sinh cosh tanh asinh acosh atanh erf erfc
""".split()

_ON_NUMBERS: dict[str, Rule] = {
    **{name: partial(call, name) for name in _CALLED},
    **dict.fromkeys(["stop_gradient", "copy", "name"], lambda x: x),
    "add": add,
    "add_any": add,
    "sub": subtract,
    "mul": multiply,
    "div": divide,
    "pow": power,
    "neg": lambda x: multiply(-1, x),
    "square": lambda x: power(x, 2),
    "fma": lambda x, y, z: add(multiply(x, y), z),
    "rsqrt": lambda x: power(x, -0.5),
    "exp2": lambda x: power(as_term(2), x),
    "expm1": lambda x: subtract(call("exp", x), 1),
    "log1p": lambda x: call("log", add(1, x)),
    "logaddexp": lambda x, y: call("log", add(call("exp", x), call("exp", y))),
    "clamp": lambda low, x, high: call("min", call("max", x, low), high),
    "complex": lambda x, y: add(x, multiply(IMAGINARY, y)),
}
_ON_TRUTHS: dict[str, Rule] = {
    **dict.fromkeys(["and", "min"], both),
    **dict.fromkeys(["or", "max"], partial(call, "or")),
    "xor": partial(call, "xor"),
    "not": negate,
}
_OVERFLOWING = frozenset({"add", "sub", "mul", "neg", "square", "integer_pow"})


def wrapped_around(term: Term, dtype: DType) -> Term:
    """Return an integer as `dtype` holds it. Signed integers of 32 bits or more are taken not to overflow."""
    if dtype not in dtypes.INTEGER or (dtype in dtypes.SIGNED and dtype.itemsize >= 4):
        return term
    modulus = 1 << 8 * dtype.itemsize
    offset = modulus // 2 if dtype in dtypes.SIGNED else 0
    return subtract(call("mod", add(term, offset), modulus), offset)


def converted(x: Term, old: DType, new: DType) -> Term:
    """Return a value in another dtype, but for rounding."""
    if new == dtypes.BOOL:
        return compare(x, LESS | GREATER, 0)
    if old in dtypes.COMPLEX and new not in dtypes.COMPLEX:
        x = call("real", x)
    if new not in dtypes.INTEGER or old == dtypes.BOOL:
        return x
    (least, greatest), (old_least, old_greatest) = dtypes.extremes(new), dtypes.extremes(old)
    if old in dtypes.INTEGER:
        return x if least <= old_least and old_greatest <= greatest else wrapped_around(x, new)
    whole = call("trunc", x)
    if new in dtypes.SIGNED and new.itemsize >= 4:
        return whole
    return call("min", call("max", whole, int(least)), int(greatest))


def numbered_cases(which: Term, options: list[Term]) -> Term:
    """Return the option that `which` numbers, or the nearest."""
    if which.is_call("min") and which.args[0].is_call("max"):
        if which == clamp(unclamped := which.args[0].args[0], len(options) - 1):
            which = unclamped
    if len(options) == 2:
        return cases([(compare(which, GREATER, 0), options[1])], options[0])
    tests = [compare(which, EQUAL if at else LESS | EQUAL, at) for at in range(len(options) - 1)]
    return cases(list(zip(tests, options)), options[-1])


def elementwise_formula(eqn: JaxprEqn, operands: list[Term]) -> Term | None:
    """Return one element of the result from those of the operands, or None if there is no formula."""
    name, given, dtype = eqn.primitive.name, eqn.invars[0].aval.dtype, eqn.outvars[0].aval.dtype
    if name in RELATIONS:
        return compare(operands[0], RELATIONS[name], operands[1])
    if name == "convert_element_type":
        return converted(operands[0], given, dtype)
    if name == "select_n":
        if given == dtypes.BOOL and len(operands) == 3:
            return where(operands[0], operands[2], operands[1])
        return numbered_cases(operands[0], operands[1:])
    if name == "round":
        return call("round" if eqn.params["rounding_method"] else "round_away", *operands)
    if name == "integer_pow":
        return wrapped_around(power(operands[0], eqn.params["y"]), dtype)
    if name == "div" and dtype in dtypes.INTEGER:
        return call("quotient", *operands)
    if dtype == dtypes.BOOL and name in _ON_TRUTHS:
        return _ON_TRUTHS[name](*operands)
    if name not in _ON_NUMBERS:
        return None
    value = _ON_NUMBERS[name](*operands)
    return wrapped_around(value, dtype) if name in _OVERFLOWING else value
