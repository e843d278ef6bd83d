"""Fits the polynomials of `pullback.compiler.elementary` and rewrites its `coefficients.py`.

Run `python tools/fit_coefficients.py`. Each fit minimises the largest weighted error on a grid. Coefficients
are rounded one at a time, lowest degree first, so that the later ones make up for the rounding.
"""

import textwrap
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any, TypeAlias

import numpy as np
from mpmath import mp  # type: ignore[import-untyped]
from scipy.optimize import linprog

Real: TypeAlias = Any  # An mpmath number, or a NumPy array of them.

OUTPUT = Path(__file__).parents[1] / "src/pullback/compiler/elementary/coefficients.py"
GRID_POINTS = 400
mp.dps = 80


@dataclass(frozen=True)
class Fit:
    """A function to approximate. `weight` turns an error in it into a relative error of the result."""

    name: str
    formula: str
    terms: int
    interval: tuple[float, float]
    function: Callable[[Real], Real]
    weight: Callable[[Real], Real]


def relative(
    name: str, formula: str, terms: int, interval: tuple[float, float], function: Callable[[Real], Real]
) -> Fit:
    """Return the fit of a polynomial that is a factor of the result."""
    return Fit(name, formula, terms, interval, function, lambda x: 1 / function(x))


def series_tail(
    name: str, formula: str, terms: int, interval: tuple[float, float], function: Callable[[Real], Real]
) -> Fit:
    """Return the fit of P in `function(x) = 1 + x P(x)`."""
    return Fit(name, formula, terms, interval, lambda x: (function(x) - 1) / x, lambda x: x / function(x))


def odd(name: str, call: str, terms: int, limit: float, function: Callable[[Real], Real]) -> Fit:
    """Return the fit of P in `function(x) = x + x**3 P(x**2)`, for x up to `limit`."""
    quotient = lambda square: function(mp.sqrt(square)) / mp.sqrt(square)
    return series_tail(name, f"{call} = x + x**3 P(x**2)", terms, (0, limit**2), quotient)


def erfc_factor(centred: Real) -> Real:
    """Return `(1 + 2x) exp(x**2) erfc(x)` for the x with `x / (x + 3) - 1/2 = centred`."""
    x = 3 * (0.5 + centred) / (0.5 - centred)
    return (1 + 2 * x) * mp.exp(x * x) * mp.erfc(x)


def erf_inv_factor(depth: Real) -> Real:
    """Return `erf_inv(x) / x` for the x with `-log(1 - x**2) = depth`."""
    x = mp.sqrt(-mp.expm1(-depth))
    return mp.erfinv(x) / x


def fits(bits: int) -> Iterator[Fit]:
    """Yield the fits for floats of this width."""

    def pick(single: Any, double: Any) -> Any:
        return single if bits == 32 else double

    # The reductions round their quotients, so remainders overshoot log(2) / 2 and pi / 4 a little.
    remainder, angle = (-0.3467, 0.3467), 0.795
    yield series_tail("EXP", "exp(x) = 1 + x P(x)", pick(5, 11), remainder, mp.exp)
    yield series_tail("EXP2", "2**x = 1 + x P(x)", pick(5, 11), (-0.5, 0.5), lambda x: 2**x)
    yield series_tail("EXPM1", "expm1(x) = x + x**2 P(x)", pick(5, 10), remainder, lambda x: mp.expm1(x) / x)
    if bits == 32:
        yield series_tail("LOG1P", "log1p(x) = x + x**2 P(x)", 8, (-0.25, 0.5), lambda x: mp.log1p(x) / x)
    else:
        yield odd("ATANH", "atanh(x)", 7, 0.2, mp.atanh)
        yield Fit(
            "ATANH_TAIL",
            "atanh(x) = x + x**3 / 3 + x**5 P(x**2)",
            8,
            (0, 0.04),
            lambda square: (mp.atanh(mp.sqrt(square)) / mp.sqrt(square) - 1 - square / 3) / square**2,
            lambda square: square**2,
        )
        yield relative(
            "SHORT_LOG2",
            "log2((1 + x) / (1 - x)) = x P(x**2), as far as float32 powers need",
            5,
            (0, 0.04),
            lambda square: 2 * mp.atanh(mp.sqrt(square)) / mp.sqrt(square) / mp.ln2,
        )
        yield series_tail(
            "SHORT_EXP2", "2**x = 1 + x P(x), as far as float32 powers need", 6, (-0.5, 0.5), lambda x: 2**x
        )
    yield relative("INVERSE_CBRT", "x**(-1/3) = P(x)", 6, (0.375, 3), lambda x: 1 / mp.cbrt(x))
    yield odd("SIN", "sin(x)", pick(3, 6), angle, mp.sin)
    yield series_tail(
        "COS", "cos(x) = 1 + x**2 P(x**2)", pick(3, 6), (0, angle**2), lambda square: mp.cos(mp.sqrt(square))
    )
    yield series_tail(
        "COT",
        "x cot(x) = 1 + x**2 P(x**2)",
        pick(4, 9),
        (0, angle**2),
        lambda square: mp.sqrt(square) * mp.cot(mp.sqrt(square)),
    )
    yield odd("ASIN", "asin(x)", pick(5, 12), 0.5, mp.asin)
    yield odd("ATAN", "atan(x)", pick(8, 20), 1, mp.atan)
    yield Fit(
        "ERF",
        "erf(x) = 1 - exp(-x - x P(x))",
        pick(8, 24),
        (0, pick(4, 6)),
        lambda x: -mp.log(mp.erfc(x)) / x - 1,
        lambda x: x * mp.erfc(x) / mp.erf(x),
    )
    yield Fit(
        "ERFC",
        "(1 + 2x) exp(x**2) erfc(x) = 1 + t P(t - 1/2) with t = x / (x + 3)",
        pick(9, 22),
        (-0.5, pick(10.2 / 13.2, 27.4 / 30.4) - 0.5),
        lambda centred: (erfc_factor(centred) - 1) / (centred + 0.5),
        lambda centred: (centred + 0.5) / erfc_factor(centred),
    )
    yield relative(
        "ERF_INV",
        "erf_inv(x) = x P(2 + log(1 - x**2))",
        pick(10, 22),
        (-3, 2),
        lambda shifted: erf_inv_factor(2 - shifted),
    )
    yield relative(
        "ERF_INV_TAIL",
        f"erf_inv(x) = x P(sqrt(-log(1 - x**2)) - {pick(3, 4)})",
        pick(9, 30),
        pick((-0.77, 1), (-1.77, 2.01)),
        lambda shifted: erf_inv_factor((shifted + pick(3, 4)) ** 2),
    )


def largest(values: Real) -> Real:
    """Return the greatest magnitude."""
    return max(map(abs, values))


def project(vector: Real, basis: list[Real]) -> tuple[list[Real], Real]:
    """Return the coordinates of `vector` in an orthonormal basis, and what they leave over."""
    coordinates = []
    for direction in basis:
        coordinates.append(mp.fdot(vector, direction))
        vector = vector - direction * coordinates[-1]
    return coordinates, vector


def last_minimax_coordinate(target: Real, basis: list[Real]) -> Real:
    """Return the last coordinate of the combination of `basis` whose largest error is least."""
    # Least squares gets close in full precision, which leaves a problem that doubles can solve.
    coordinates, rest = project(target, basis)
    size = largest(rest)
    matrix, right = np.array(basis, float).T, np.array(rest / size, float)
    bound = -np.ones((len(right), 1))
    solution = linprog(
        [0] * len(basis) + [1],
        np.block([[matrix, bound], [-matrix, bound]]),
        np.concatenate([right, -right]),
        bounds=(None, None),
    )
    return coordinates[-1] + size * float(solution.x[-2])


def solve(fit: Fit, dtype: np.dtype[Any]) -> tuple[list[float], float]:
    """Return the coefficients, lowest degree first, and the largest weighted error."""
    low, high = map(mp.mpf, fit.interval)
    nodes = [mp.sinpi((k + 0.5) / mp.mpf(2 * GRID_POINTS)) ** 2 for k in range(GRID_POINTS)]
    grid = np.array([low + (high - low) * node for node in nodes])
    weights = np.array([abs(fit.weight(x)) for x in grid])
    target = weights * np.array([fit.function(x) for x in grid])
    # With the highest power first, only the last direction involves the lowest power that is still free.
    columns = [weights * grid**degree for degree in reversed(range(fit.terms))]
    basis: list[Real] = []
    lengths = []
    for column in columns:
        rest = project(column, basis)[1]
        lengths.append(mp.norm(list(rest)))
        basis.append(rest / lengths[-1])
    coefficients = []
    while basis:
        coefficients.append(float(dtype.type(float(last_minimax_coordinate(target, basis) / lengths.pop()))))
        target = target - columns.pop() * coefficients[-1]
        basis.pop()
    return coefficients, float(largest(target))


def write_module(fits: Callable[[int], Iterator[Fit]], output: Path, tool: str) -> None:
    """Solve the fits for both widths and write them as a module."""
    entries: dict[str, list[str]] = {}
    for bits in (32, 64):
        for fit in fits(bits):
            coefficients, error = solve(fit, np.dtype(f"float{bits}"))
            print(f"{fit.name:14} float{bits} {fit.terms:3} terms, error {error:.1e}")
            listing = " ".join(f"{coefficient!r}," for coefficient in coefficients)
            entries.setdefault(fit.name, []).extend(
                [
                    f"    # {fit.formula}; relative error {error:.1e}",
                    f"    {bits}: (",
                    *textwrap.wrap(listing, 110, initial_indent=8 * " ", subsequent_indent=8 * " "),
                    "    ),",
                ]
            )
    lines = [
        f'"""Polynomials by float width, lowest degree first. Written by `tools/{tool}`."""',
        "",
        "Table = dict[int, tuple[float, ...]]",
    ]
    for name, entry in entries.items():
        lines += ["", f"{name}: Table = {{", *entry, "}  # fmt: skip"]
    output.write_text("\n".join(lines) + "\n")


if __name__ == "__main__":
    write_module(fits, OUTPUT, "fit_coefficients.py")
