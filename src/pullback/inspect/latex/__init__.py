"""Typesets a function in index notation.

`translation` turns its jaxpr into lines of `terms`, which simplify as they are built. `inlining` joins the
lines that need no name, and `page` and `printing` write the rest as LaTeX.
"""

from pullback.inspect.latex.typesetting import Latex, latex

__all__ = ["Latex", "latex"]
