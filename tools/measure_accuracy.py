"""Measures the compiled elementary and special functions against mpmath, and rewrites `docs/accuracy.md`.

Run `python tools/measure_accuracy.py`. With names of functions as arguments, it only prints their rows.
"""

import sys
from pathlib import Path
from typing import Any

import numpy as np
from accuracy_cases import ELEMENTARY, EXPANDED, STRAIGHT, Row
from mpmath import mp  # type: ignore[import-untyped]

import pullback

OUTPUT = Path(__file__).parents[1] / "docs/accuracy.md"
DIGITS = 50

INTRODUCTION = f"""\
# Accuracy

Each figure is the largest error found under `jit`, in units in the last place (ULP) of the exact result. A
correctly rounded function scores 0.5. `python tools/measure_accuracy.py` writes this page.

The reference is mpmath at {DIGITS}+ digits. Arguments are drawn with a fixed seed, half evenly by magnitude
(subnormals included) and half evenly by value; an unbounded domain ends at ±12 for the second half. A
sample can miss the worst case, so a figure is a lower bound on it. A star marks a function with roots in
its domain: near them the error counts against the function's usual size. Outside `jit`, NumPy and SciPy
compute these functions, so the last digits may differ.
"""

WIDE_REMARK = """\
Narrower dtypes are rounded from float64. In float64, far tails lose digits as the exponential of a large
number does, and the hypergeometric functions lose them near their roots. A loop that has not converged
after 100,000 steps gives NaN. That takes huge parameters: both shapes of `betainc`, the parameters and
the argument of `hyp1f1`, or the order and the argument of a Bessel function."""

SECTIONS = [
    ("Elementary functions", "They are held to 3.5 ULP.", ELEMENTARY, 2000),
    ("Special functions without loops", "They are computed in the dtype of the argument.", STRAIGHT, 1000),
    ("Special functions computed in double precision", WIDE_REMARK, EXPANDED, 300),
]


def worst_error(row: Row, dtype: Any, count: int) -> tuple[float, list[Any]]:
    """Return the largest error in ULP, and the arguments at which it occurs."""
    rng, info = np.random.default_rng(0), np.finfo(dtype)
    columns = [span.draw(rng, count, dtype) for span in row.spans]
    with pullback.enable_x64(dtype == np.float64):
        results = np.asarray(pullback.jit(row.function)(*columns))
    errors = []
    for result, *point in zip(results.tolist(), *[column.tolist() for column in columns]):
        with mp.workdps(DIGITS):
            arguments = [x if isinstance(x, int) else mp.mpf(x) for x in point]
            exact = row.exact(*arguments)
            if exact is None or (abs(exact) > float(info.max) and result == mp.sign(exact) * mp.inf):
                continue
            size = max(abs(exact), row.floor(*arguments) if row.floor else 0, float(info.tiny))
            unit = mp.ldexp(1, mp.frexp(min(size, float(info.max)))[1] - 1 - info.nmant)
            errors.append((float(abs(result - exact) / unit) if result == result else np.inf, point))
    return max(errors)


def table_line(row: Row, count: int) -> str:
    """Measure one function in both widths."""
    found = [worst_error(row, dtype, count) for dtype in (np.float32, np.float64)]
    print(row.name, *[f"{error:.3g} at {point}" for error, point in found], sep="; ", flush=True)
    figures = " | ".join(f"{error:.1f}" if error < 10 else f"{error:,.0f}" for error, _ in found)
    return f"| `{row.name}`{' *' if row.floor else ''} | {'; '.join(map(str, row.spans))} | {figures} |"


def main(names: list[str]) -> None:
    """Write the page, unless only some functions are asked for."""
    lines = [INTRODUCTION]
    for title, remark, rows, count in SECTIONS:
        lines += [f"## {title}", "", remark, f"Each figure is from {count:,} points.", ""]
        lines += ["| Function | Domain of each argument | float32 | float64 |", "|---|---|--:|--:|"]
        lines += [table_line(row, count) for row in rows if not names or row.name.split()[0] in names]
        lines.append("")
    if not names:
        OUTPUT.parent.mkdir(exist_ok=True)
        OUTPUT.write_text("\n".join(lines))


if __name__ == "__main__":
    main(sys.argv[1:])
