"""Changes how a nest's iterations are divided among its loops, to suit its accesses. Their order stays."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from itertools import pairwise
from math import prod

from pullback.compiler import index, scalar
from pullback.compiler.expression import INDEX, Expr, variable
from pullback.compiler.statements import Loop, Statement, Store, descendants, is_nest
from pullback.core.dimensions import divide, is_symbolic, typical

# A loop is cut where a test on its variable changes only into pieces that fill a few vectors.
_SHORTEST_PIECE = 16
_DEEP = 6


def reshape_loops(statements: Sequence[Statement]) -> list[Statement]:
    """Cut and split loops to rid them of tests and divisions; join those that run through memory as one."""
    return [_collapsed(statement) for statement in _divided(statements)]


def collapse_deep_nests(statements: Sequence[Statement]) -> list[Statement]:
    """Join the loops of nests with many axes, such as a state of qubits. Once merged, they could not be."""

    def joined(statement: Statement) -> Statement:
        if len(_chain(statement)) >= _DEEP:
            return _collapsed(statement)
        return statement if is_nest(statement) else statement.with_bodies(collapse_deep_nests)

    return list(map(joined, statements))


def _divided(statements: Sequence[Statement]) -> list[Statement]:
    divided: list[Statement] = []
    for statement in statements:
        if (
            isinstance(statement, Loop)
            and is_nest(statement)
            and all(isinstance(child, Store) for child in statement.body)
        ):
            divided += map(_split, _cut(statement))
        else:
            divided.append(statement.with_bodies(_divided))
    return divided


def _cut(loop: Loop) -> list[Loop]:
    edges, old = {0, loop.steps}, loop.variable
    for part in _parts(loop):
        if part.op in ("lt", "le") and part.args[0].dtype is INDEX and part.variables == old.variables:
            terms, shift = index.split(part.args[0] - part.args[1] + (part.op == "lt"))
            if terms in ({old: 1}, {old: -1}):
                edges.add(1 - shift if terms[old] > 0 else shift)
    if is_symbolic(*edges):
        return [loop]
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
    rewrite = scalar.substitution(values)
    return [child.rewritten(rewrite) for child in loop.body]


def _split(loop: Loop) -> Loop:
    old = loop.variable
    divisors = {
        part.args[1].attribute
        for part in _parts(loop)
        if part.op in ("floordiv", "mod") and index.stride(part.args[0], old) in (1, -1)
    }
    fitting = [size for size in divisors if size != loop.steps and divide(loop.steps, size)[1] == 0]
    size = max(sorted(fitting, key=str), key=typical, default=0)
    if not size or loop.grain > 1:
        return loop
    outer, inner = variable(f"{old.attribute}a", loop.steps // size), variable(f"{old.attribute}b", size)
    body = substituted(loop, {old: outer * size + inner})
    return replace(loop, variable=outer, body=[_split(replace(loop, variable=inner, body=body))])


def _chain(statement: Statement) -> list[Loop]:
    """Return the loops of a nest down to the first that holds more than one other."""
    loops = []
    while isinstance(statement, Loop) and is_nest(statement):
        loops.append(statement)
        statement = statement.body[0] if len(statement.body) == 1 else Statement()
    return loops


def _collapsed(statement: Statement) -> Statement:
    loops = _chain(statement)
    if len(loops) < 2 or not all(isinstance(each, Loop | Store) for each in descendants(loops[-1].body)):
        return statement.with_bodies(lambda body: list(map(_collapsed, body)))
    # Two variables can become one if they only ever appear together, as in the offset of consecutive rows.
    users = [part for part in set(_parts(loops[-1])) if any(arg.op == "variable" for arg in part.args)]
    sums = [index.split(part)[0] for part in users if part.op == "sum"]
    alone = {access.offset for access in statement.accesses}.union(
        *[part.args for part in users if part.op != "sum"]
    )
    runs = [[loops[0]]]
    for outer, inner in pairwise(loops):
        alike = (outer.grain, outer.vectorisable) == (inner.grain, inner.vectorisable) and outer.grain <= 1
        in_step = all(
            terms.get(outer.variable, 0) == terms.get(inner.variable, 0) * inner.steps for terms in sums
        )
        if not (alike and in_step and alone.isdisjoint((outer.variable, inner.variable))):
            runs.append([])
        runs[-1].append(inner)
    values: dict[Expr, Expr] = {}
    for run in runs:
        if len(run) > 1:
            values |= {loop.variable: index.index(0) for loop in run}
            values[run[-1].variable] = variable(
                f"{run[0].variable.attribute}f", prod(loop.steps for loop in run)
            )
    body = list(map(_collapsed, substituted(loops[-1], values) if values else loops[-1].body))
    for *_, last in reversed(runs):
        body = [replace(last, variable=values.get(last.variable, last.variable), body=body)]
    return body[0]
