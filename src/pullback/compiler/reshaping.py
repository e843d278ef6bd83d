"""Changes how a nest's iterations are divided among its loops, to suit its accesses. Their order stays."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from itertools import pairwise

from pullback.compiler import index, scalar
from pullback.compiler.expression import INDEX, Expr, variable
from pullback.compiler.statements import Loop, Statement, Store, descendants

# A loop is cut where a test on its variable changes only into pieces that fill a few vectors.
_SHORTEST_PIECE = 16


def reshape_loops(statements: Sequence[Statement]) -> list[Statement]:
    """Cut and split loops to rid them of tests and divisions, and join those that run through memory as one."""
    reshaped: list[Statement] = []
    for statement in statements:
        statement = statement.with_bodies(reshape_loops)
        if not isinstance(statement, Loop) or statement.is_block:
            reshaped.append(statement)
        elif all(isinstance(child, Store) for child in statement.body):
            reshaped += map(_split, _cut(statement))
        else:
            reshaped.append(_collapsed(statement))
    return reshaped


def _cut(loop: Loop) -> list[Loop]:
    edges, old = {0, loop.steps}, loop.variable
    for part in _parts(loop):
        if part.op in ("lt", "le") and part.args[0].dtype is INDEX and part.variables == old.variables:
            terms, shift = index.split(part.args[0] - part.args[1] + (part.op == "lt"))
            if terms in ({old: 1}, {old: -1}):
                edges.add(1 - shift if terms[old] > 0 else shift)
    spans = list(pairwise(sorted(edges)))
    if len(spans) == 1 or loop.grain != 1 or any(end - start < _SHORTEST_PIECE for start, end in spans):
        return [loop]
    pieces = [(variable(f"{old.attribute}c", end - start), start) for start, end in spans]
    return [replace(loop, variable=new, body=substituted(loop, {old: new + start})) for new, start in pieces]


def _parts(loop: Loop) -> Iterator[Expr]:
    for store in descendants(loop.body):
        if isinstance(store, Store):
            yield from store.parts


def substituted(loop: Loop, values: dict[Expr, Expr]) -> list[Statement]:
    """Return a loop's body with variables replaced."""
    rewriter = scalar.Rewriter("variable", lambda each: values.get(each, each))
    return [child.rewritten(rewriter.rewrite) for child in loop.body]


def _split(loop: Loop) -> Loop:
    old = loop.variable
    divisors = {
        part.args[1].attribute
        for part in _parts(loop)
        if part.op in ("floordiv", "mod") and index.stride(part.args[0], old) in (1, -1)
    }
    size = max((size for size in divisors if size < loop.steps and loop.steps % size == 0), default=0)
    if not size or loop.grain > 1:
        return loop
    outer, inner = variable(f"{old.attribute}a", loop.steps // size), variable(f"{old.attribute}b", size)
    body = substituted(loop, {old: outer * size + inner})
    return replace(loop, variable=outer, body=[_split(replace(loop, variable=inner, body=body))])


def _collapsed(loop: Loop) -> Loop:
    inner = loop.body[0]
    if len(loop.body) > 1 or not isinstance(inner, Loop):
        return loop
    if (loop.grain, loop.vectorisable) != (inner.grain, inner.vectorisable) or loop.grain > 1:
        return loop
    if not all(isinstance(each, Loop | Store) for each in descendants(inner.body)):
        return loop
    pair = loop.variable, inner.variable
    if any(access.offset in pair for access in inner.accesses):
        return loop
    for part in _parts(inner):
        if pair[0] in part.args or pair[1] in part.args:
            terms = index.split(part)[0] if part.op == "sum" else {}
            if not terms or terms.get(pair[0], 0) != terms.get(pair[1], 0) * inner.steps:
                return loop
    flat = variable(f"{loop.variable.attribute}f", loop.steps * inner.steps)
    return replace(loop, variable=flat, body=substituted(inner, {pair[0]: index.index(0), pair[1]: flat}))
