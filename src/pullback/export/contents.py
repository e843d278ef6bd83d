"""What a stored function consists of, and how the parts of a file must fit together."""

from collections.abc import Sequence
from typing import NamedTuple

from pullback.core import dtypes
from pullback.core.dimensions import symbols_in
from pullback.core.jaxpr import Jaxpr
from pullback.core.shape_specs import Argument, SymbolicScope, solve
from pullback.core.treedef import PyTreeDef
from pullback.core.types import Shape, ShapedArray
from pullback.export.container import pack, require, unpack
from pullback.export.kinds import ANYTHING, COUNT, FLAG, NAME, STRING, many, record
from pullback.export.reader import Reader
from pullback.export.stripping import Stripped
from pullback.export.trees import TREE
from pullback.export.writer import Writer
from pullback.transforms.arguments import leaf_paths

MOST_VJPS = 8

_WIDE = {dtypes.INT64, dtypes.UINT64, dtypes.FLOAT64, dtypes.COMPLEX128}
_STRUCTURE = record(
    name=NAME,
    x64=FLAG,
    constraints=many(STRING),
    disabled_checks=many(NAME),
    in_tree=TREE,
    out_tree=TREE,
    functions=many(record(program=COUNT, lost_rules=FLAG), 1 + MOST_VJPS),
    types=ANYTHING,
    arrays=ANYTHING,
    programs=ANYTHING,
)


class Contents(NamedTuple):
    """A function, with its VJP, the VJP of that, and so on, in `functions`."""

    name: str
    # The value of `jax_enable_x64` that it was traced with.
    x64: bool
    scope: SymbolicScope
    disabled_checks: tuple[str, ...]
    in_tree: PyTreeDef
    out_tree: PyTreeDef
    functions: tuple[Stripped, ...]
    # Symbolic shapes that each call must keep within the format's limit.
    bounded_shapes: frozenset[Shape] = frozenset()


def has_wide_types(avals: Sequence[ShapedArray]) -> bool:
    """Tell whether any of the types exists only with `jax_enable_x64`."""
    return any(aval.dtype in _WIDE for aval in avals)


def vjp_types(jaxpr: Jaxpr) -> tuple[list[ShapedArray], list[ShapedArray]]:
    """Return the types that a program's VJP takes, which are primals and then cotangents, and gives."""
    cotangents = [aval.to_tangent_aval() for aval in jaxpr.out_avals]
    return jaxpr.in_avals + cotangents, [aval.to_tangent_aval() for aval in jaxpr.in_avals]


class ArgumentPath(NamedTuple):
    """A leaf of `(args, kwargs)`. Naming it rebuilds the user's nodes, so that waits for an error."""

    in_tree: PyTreeDef
    position: int

    def __str__(self) -> str:
        path = leaf_paths(self.in_tree)[self.position]
        return ("args" if path.startswith("[0]") else "kwargs") + path[3:]


def check_solvable(call: str, in_tree: PyTreeDef, avals: Sequence[ShapedArray], scope: SymbolicScope) -> None:
    """Raise unless the shapes of arguments will give a value to each symbol that needs one."""
    solve(call, [Argument(ArgumentPath(in_tree, at), x.shape, x.shape) for at, x in enumerate(avals)], scope)


def to_bytes(contents: Contents) -> bytearray:
    """Return the file."""
    writer = Writer()
    fields = contents._asdict() | {
        "constraints": contents.scope.constraints,
        "functions": [
            {"program": writer.program(each.jaxpr), "lost_rules": each.lost_rules}
            for each in contents.functions
        ],
    }
    del fields["scope"], fields["bounded_shapes"]
    return pack(_STRUCTURE.write(fields | writer.tables, writer), writer.data)


def from_bytes(blob: memoryview) -> Contents:
    """Return what a file holds, or raise one of the reader's `MISFITS`."""
    structure, data = unpack(blob)
    fields = _STRUCTURE.read(structure, None)
    scope = SymbolicScope(fields["constraints"])
    reader = Reader(scope, fields, data)
    functions = [
        Stripped(reader.program(each["program"]), each["lost_rules"]) for each in fields["functions"]
    ]
    require(functions, "it holds no function")
    jaxpr, in_tree, out_tree = functions[0].jaxpr, fields["in_tree"], fields["out_tree"]
    roots = [(each.node_data() or [None])[0] for each in (in_tree, *in_tree.children())]
    require(roots == [tuple, tuple, dict], "in_tree is no pair of positional and keyword arguments")
    require(all(type(key) is str for key in in_tree.children()[1].node_data()[1]), "a keyword is no string")
    require(
        (in_tree.num_leaves, out_tree.num_leaves) == (len(jaxpr.invars), len(jaxpr.outvars)),
        "its pytrees do not have a leaf for each argument and each result",
    )
    for function, vjp in zip(functions, functions[1:]):
        for expected, found in zip(vjp_types(function.jaxpr), (vjp.jaxpr.in_avals, vjp.jaxpr.out_avals)):
            fits = len(expected) == len(found) and all(map(ShapedArray.matches, expected, found))
            require(fits, "a VJP does not have the types that its function calls for")
    given = {symbol.name for aval in jaxpr.in_avals for size in aval.shape for symbol in symbols_in(size)}
    require(
        reader.symbols <= given, f"the symbols {sorted(reader.symbols - given)} are in no argument's shape"
    )
    check_solvable("its signature", in_tree, jaxpr.in_avals, scope)
    return Contents(
        fields["name"],
        fields["x64"],
        scope,
        fields["disabled_checks"],
        in_tree,
        out_tree,
        tuple(functions),
        frozenset(reader.shapes),
    )
