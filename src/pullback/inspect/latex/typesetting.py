"""`latex`: traces a function and typesets what it computes."""

from __future__ import annotations

from dataclasses import dataclass, field
from typing import Any

from pullback.core.pruning import dce_jaxpr
from pullback.core.values import is_array_like
from pullback.inspect.latex.inlining import inlined, symbols_in
from pullback.inspect.latex.naming import constant_name, headings, is_anonymous, leaf_names
from pullback.inspect.latex.page import Page
from pullback.inspect.latex.spelling import in_ascii
from pullback.inspect.latex.terms import Line, Symbol
from pullback.inspect.latex.translation import Translation, kind_of, line_of, whole
from pullback.transforms.arguments import Function, abstract_value, name_of
from pullback.transforms.jit import PjitFunction, Tracing


@dataclass(frozen=True, repr=False)
class Latex:
    """A typeset function. `str` gives its source, for math mode, and a notebook shows it."""

    source: str
    lines: list[Line] = field(compare=False)
    arguments: list[Symbol] = field(compare=False)

    def __str__(self) -> str:
        return in_ascii(self.source)

    __repr__ = __str__

    def _repr_latex_(self) -> str:
        # MathJax refuses to expand a macro, as `\bmod` is, in a formula of more than 5 kB.
        return "$$\n" + self.source.replace(r"\bmod", r"\;\mathrm{mod}\;") + "\n$$"


def latex(fun: Function, /, *args: Any, **kwargs: Any) -> Latex:
    """Return `fun` in index notation, for arguments like these, which need only have shapes and dtypes."""
    # A jitted function knows which of its arguments are static.
    tracing = fun._tracing if isinstance(fun, PjitFunction) else Tracing("latex", fun)
    signature = tracing.signature(args, kwargs)
    grouped = leaf_names(fun, signature.in_tree)
    names = [name for group in grouped for name in group]
    for name, leaf in zip(names, signature.leaves, strict=True):
        if not is_array_like(leaf) and not (hasattr(leaf, "shape") and hasattr(leaf, "dtype")):
            raise TypeError(
                f"latex: the argument {name} of {name_of(fun)} is a {type(leaf).__name__}, not an array. "
                "Bind it with functools.partial, or make it a static argument of jit."
            )
    jaxpr, out_tree = tracing.trace(signature, list(map(abstract_value, signature.leaves)))
    if not jaxpr.outvars:
        raise ValueError(f"latex: {name_of(fun)} returns no array, so it has no formula. Return its result.")
    arguments = [
        Symbol("argument", aval.shape, kind_of(aval), name=name) for name, aval in zip(names, jaxpr.in_avals)
    ]
    translation = Translation()
    values = translation.run(dce_jaxpr(jaxpr, True, instantiate=True)[0], list(map(whole, arguments)))
    results = [Symbol("result", aval.shape, kind_of(aval)) for aval in jaxpr.out_avals]
    lines = inlined([*translation.lines, *map(line_of, results, values)])

    for symbol in {
        symbol for line in lines for symbol in symbols_in(line.body) if symbol.contents is not None
    }:
        symbol.name = constant_name(fun, symbol.contents)
    remaining = iter(arguments)
    positional = [[next(remaining) for _ in group] for group in grouped[: len(args)]]
    page = Page(lines, arguments, dict(zip(results, headings(fun, positional, out_tree), strict=True)))
    return Latex(page.source(is_anonymous(fun)), lines, arguments)
