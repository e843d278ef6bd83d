"""The signs of mathematics: its functions, relations, numbers and delimiters."""

from __future__ import annotations

import enum
from collections.abc import Mapping, Sequence
from fractions import Fraction
from typing import Any

import numpy as np

from pullback.core.dimensions import Dimension
from pullback.inspect.latex.arithmetic import Scalar
from pullback.inspect.latex.spelling import upright
from pullback.inspect.latex.terms import EQUAL, GREATER, LESS

# How tightly a piece of text holds together. An open one, such as a big sum, takes in the factors after it.
LOOSE, SUM, OPEN, PRODUCT, SCRIPTED, ATOM = range(6)
Text = tuple[str, int]

RELATIONS = {LESS: "<", EQUAL: "=", GREATER: ">"}
RELATIONS |= {LESS | EQUAL: r"\le", LESS | GREATER: r"\ne", GREATER | EQUAL: r"\ge"}
TRIGONOMETRIC = {name: "\\" + name for name in ("sin", "cos", "tan", "sinh", "cosh", "tanh")}
FUNCTIONS = {
    **TRIGONOMETRIC,
    **{name: "\\" + name for name in ("exp", "log", "max", "min")},
    **{f"a{name}": rf"\arc{name}" for name in ("sin", "cos", "tan")},
    **{f"a{name}": rf"\operatorname{{ar{name}}}" for name in ("sinh", "cosh", "tanh")},
    **{f"log{base}": rf"\log_{{{base}}}" for base in (2, 10)},
    "real": r"\operatorname{Re}",
    "imag": r"\operatorname{Im}",
    "sign": r"\operatorname{sgn}",
    "is_finite": r"\operatorname{finite}",
}
FENCES = {"abs": (r"\lvert ", r"\rvert"), "floor": (r"\lfloor ", r"\rfloor"), "ceil": (r"\lceil ", r"\rceil")}
BIG = {
    "sum": r"\sum",
    "prod": r"\prod",
    "max": r"\max",
    "min": r"\min",
    "all": r"\bigwedge",
    "any": r"\bigvee",
}
BIG |= {name: rf"\operatorname*{{arg\,{name[3:]}}}" for name in ("argmax", "argmin")}
CONSTANTS = {"pi": r"\pi", "imaginary": r"\mathrm{i}", "infinity": r"\infty", "nan": r"\mathrm{NaN}"}


def is_tall(text: str) -> bool:
    """Tell whether the text rises well above a line."""
    return any(command in text for command in (r"\frac", r"\sum", r"\prod", r"\begin", r"\big"))


def fenced(text: str, opening: str = "(", closing: str = ")") -> str:
    """Return the text between delimiters of its own height."""
    return rf"\left{opening}{text}\right{closing}" if is_tall(text) else opening + text + closing


def number_text(value: Scalar) -> Text:
    """Return a number as it is written."""
    if value < 0:
        return "-" + number_text(-value)[0], SUM
    if isinstance(value, Fraction):
        return rf"\frac{{{value.numerator}}}{{{value.denominator}}}", PRODUCT
    if isinstance(value, int) and value > 1 << 15 and value.bit_count() == 1:
        return f"2^{{{value.bit_length() - 1}}}", SCRIPTED
    digits, _, exponent = (str(value) if isinstance(value, int) else f"{value:.15g}").partition("e")
    if not exponent:
        return digits, ATOM
    scale = f"10^{{{int(exponent)}}}"
    return (scale, SCRIPTED) if digits == "1" else (rf"{digits} \cdot {scale}", PRODUCT)


def juxtaposed(factors: Sequence[str]) -> str:
    """Return factors side by side, with a dot or a gap where they could be misread."""
    text = factors[0] if factors else "1"
    for before, factor in zip(factors, factors[1:]):
        is_applied = before[-1].isalpha() and factor.startswith(("(", r"\left("))
        if factor[0].isdigit() or (before[-1].isdigit() and factor.startswith((r"\frac", r"\mathbf"))):
            text += r" \cdot "
        elif is_applied or any(each.startswith(r"\math") for each in (before, factor)):
            text += r" \, "
        else:
            text += " "
        text += factor
    return text


def _param(value: Any) -> str | None:
    """Return the text of a primitive's param, or None for one that is no plain value."""
    if isinstance(value, enum.Enum):
        return value.name
    if isinstance(value, tuple):
        items = list(map(_param, value))
        return None if None in items else f"({','.join(map(str, items))})"
    if isinstance(value, bool | int | float | complex | str | np.dtype | np.generic | Dimension):
        return str(value)
    return getattr(value, "__name__", None)


def settings_text(params: Mapping[str, Any]) -> str:
    """Return a primitive's params. A flag is shown by its name, if it is set."""
    texts = {key: _param(value) for key, value in params.items() if value is not False}
    return ", ".join(
        upright(key if params[key] is True else f"{key}={text}") for key, text in texts.items() if text
    )
