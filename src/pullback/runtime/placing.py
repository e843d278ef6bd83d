"""Runs a program that has a `shard_map` in it: gives its results their shardings, and follows the parts.

In a job of several processes, the program is traced again for this process's parts of the arrays that span
them. Such an array may only flow through calls, loops and branches, from one `shard_map` to another.
"""

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

from pullback.core.devices import job
from pullback.core.jaxpr import Atom, Jaxpr, JaxprEqn, Literal, Var, jaxprs_in, per_jaxpr, subjaxprs
from pullback.core.lists import cut
from pullback.core.primitive import as_list
from pullback.core.pruning import dce_jaxpr
from pullback.core.shardings import NamedSharding
from pullback.core.staging import stage
from pullback.core.tracing import ambient_set
from pullback.core.types import ShapedArray
from pullback.core.values import Array, SpanningArray, as_array, spanning_error
from pullback.primitives.slicing import slice_in_dim

Shardings = tuple[NamedSharding | None, ...]


class Part(NamedTuple):
    """What this process holds of an array: the whole, unless `sharding` spans processes."""

    value: Array
    sharding: NamedSharding | None = None

    @property
    def span(self) -> NamedSharding | None:
        """The sharding, if it spans processes."""
        return self.sharding if self.sharding and self.sharding.spans_processes else None

    def under(self, call: str, sharding: NamedSharding | None) -> Array:
        """Return this process's part under a sharding, which must be the array's if that spans processes."""
        x = self.value
        if self.span and not (sharding and sharding.is_equivalent_to(self.span, x.ndim)):
            raise ValueError(
                f"{call} wants an array with {sharding or 'no axis split'}, but it spans processes with "
                f"{self.span}. Make the two agree, and move data with collectives inside shard_map."
            )
        for axis, span in enumerate(
            sharding.index_of(job.device, x.shape) if sharding and not self.span else ()
        ):
            x = x if span.start is None else slice_in_dim(x, span.start, span.stop, axis)
        return x


def _as_part(x: Any) -> Part:
    return Part(x.part, x.sharding) if type(x) is SpanningArray else Part(x)  # type: ignore[arg-type]


@per_jaxpr
def runs_on_devices(jaxpr: Jaxpr) -> bool:
    """Tell whether a program has a `shard_map` in it."""
    return any(eqn.primitive.on_parts for eqn in jaxpr.eqns) or any(map(runs_on_devices, subjaxprs(jaxpr)))


class PlacedProgram:
    """Takes and gives arrays with shardings. `compiled` makes a function of a program on parts."""

    def __init__(self, jaxpr: Jaxpr, compiled: Callable[[Jaxpr], Any]) -> None:
        self._jaxpr, self._compiled = dce_jaxpr(jaxpr, True, instantiate=True)[0], compiled
        self._versions: dict[Shardings, tuple[Any, Shardings]] = {}

    def __call__(self, *args: Any) -> Sequence[Array] | None:
        spans: Shardings = ()
        if job.size > 1:
            if any(
                type(x) is SpanningArray and x.aval is not aval for x, aval in zip(args, self._jaxpr.in_avals)
            ):
                return None
            args, spans = zip(*map(_as_part, args), strict=True) if args else ((), ())
        if (version := self._versions.get(spans)) is None:
            jaxpr, shardings = _on_parts(self._jaxpr, spans or (None,) * len(args))
            version = self._versions[spans] = self._compiled(jaxpr).native, shardings
        results = version[0](*args)
        return None if results is None else list(map(_placed, results, self._jaxpr.out_avals, version[1]))


def _placed(x: Array, aval: ShapedArray, sharding: NamedSharding | None) -> Array:
    if sharding is None:
        return x
    return SpanningArray(aval, sharding, x) if sharding.spans_processes else x.with_sharding(sharding)


@per_jaxpr
def _on_parts(jaxpr: Jaxpr, given: Shardings, wanted: Shardings = ()) -> tuple[Jaxpr, Shardings]:
    """Return the program on parts, and its results' shardings. Those that are `wanted` are made so."""
    found: list[NamedSharding | None] = []

    def function(*args: Array) -> list[Array]:
        results = _evaluate(jaxpr, list(map(Part, args, given)))
        for at, sharding in enumerate(wanted):
            results[at] = Part(results[at].under("A loop or a branch", sharding), sharding)
        found.extend([result.sharding for result in results])
        return [result.value for result in results]

    pairs = zip(jaxpr.in_avals, given, strict=True)
    avals = [aval.update(sharding.shard_shape(aval.shape)) if sharding else aval for aval, sharding in pairs]
    with ambient_set(fold_constants=False):
        return stage(function, avals, jaxpr.debug_info), tuple(found)


def _evaluate(jaxpr: Jaxpr, args: Sequence[Part]) -> list[Part]:
    parts: dict[Var, Part] = dict(zip(jaxpr.all_invars, [*map(_as_part, jaxpr.consts), *args], strict=True))

    def read(atom: Atom) -> Part:
        return Part(atom.array) if isinstance(atom, Literal) else parts[atom]

    for eqn in jaxpr.eqns:
        with ambient_set(source=eqn.source_info):
            parts.update(zip(eqn.outvars, _apply(eqn, list(map(read, eqn.invars))), strict=True))
    return list(map(read, jaxpr.outvars))


def _apply(eqn: JaxprEqn, parts: list[Part]) -> Sequence[Part]:
    primitive, params = eqn.primitive, eqn.params
    if primitive.on_parts:
        return primitive.on_parts(*parts, **params)  # type: ignore[no-any-return]
    span = next(filter(None, [part.span for part in parts]), None)
    if span or (job.size > 1 or primitive.name == "jit") and any(map(runs_on_devices, jaxprs_in(params))):
        if called := params.get("call_jaxpr", params["jaxpr"] if primitive.name in _CALLS else None):
            return _evaluate(called, parts)
        if primitive.name in _CONTROL:
            return _CONTROL[primitive.name](eqn, parts)
        if primitive.name == "add_any":  # Reverse mode sums the cotangents of an array that is used twice.
            return [Part(primitive.bind(*[part.under("A sum of gradients", span) for part in parts]), span)]
        if span is None:
            raise NotImplementedError(f"A shard_map across processes is not supported inside {primitive}.")
        aval = next(atom.aval for atom, part in zip(eqn.invars, parts) if part.span)
        raise spanning_error(f"{primitive.name} at {eqn.source_info}", aval, span)
    results = primitive.bind(*[part.value for part in parts], **primitive.get_bind_params(params))
    return [Part(as_array(result)) for result in as_list(primitive, results)]


def _spans(parts: Sequence[Part]) -> Shardings:
    return tuple([part.span for part in parts])


def _spanning(shardings: Sequence[NamedSharding | None]) -> Shardings:
    return tuple([each if each and each.spans_processes else None for each in shardings])


def _looped(body: Jaxpr, consts: list[Part], carries: list[Part], xs: Shardings = ()) -> Any:
    """Return a loop's body on parts, its results' shardings, and its first carries."""
    spans = _spans(carries)
    while True:
        found = _spanning(_on_parts(body, _spans(consts) + spans + xs)[1])
        if (settled := tuple([old or new for old, new in zip(spans, found)])) == spans:
            starts = [carry.under("A loop", span) for carry, span in zip(carries, spans, strict=True)]
            return *_on_parts(body, _spans(consts) + spans + xs, spans), starts
        spans = settled


def _scan(eqn: JaxprEqn, parts: list[Part]) -> Sequence[Part]:
    consts, carries, xs = cut(parts, eqn.params["num_consts"], eqn.params["num_carry"])
    for atom, span in zip(eqn.invars[len(parts) - len(xs) :], _spans(xs), strict=True):
        if span and span.shard_shape(atom.aval.shape)[0] != atom.aval.shape[0]:
            raise spanning_error(f"A scan at {eqn.source_info} along a split axis", atom.aval, span)
    rows = tuple([span and span.update(spec=span.spec[1:]) for span in _spans(xs)])
    body, found, starts = _looped(eqn.params["jaxpr"], consts, carries, rows)
    operands = [x.value for x in consts] + starts + [x.value for x in xs]
    stacked = [each and each.update(spec=(None, *each.spec)) for each in found[len(starts) :]]
    results = eqn.primitive.bind(*operands, **eqn.params | {"jaxpr": body})
    return list(map(Part, results, [*found[: len(starts)], *stacked]))


def _while(eqn: JaxprEqn, parts: list[Part]) -> Sequence[Part]:
    test_consts, body_consts, carries = cut(parts, eqn.params["cond_nconsts"], eqn.params["body_nconsts"])
    body, found, starts = _looped(eqn.params["body_jaxpr"], body_consts, carries)
    test = _on_parts(eqn.params["cond_jaxpr"], _spans(test_consts) + found)[0]
    operands = [x.value for x in test_consts + body_consts] + starts
    results = eqn.primitive.bind(*operands, **eqn.params | {"cond_jaxpr": test, "body_jaxpr": body})
    return list(map(Part, results, found))


def _cond(eqn: JaxprEqn, parts: list[Part]) -> Sequence[Part]:
    given, branches = _spans(parts[1:]), eqn.params["branches"]
    each_result = zip(*[_spanning(_on_parts(branch, given)[1]) for branch in branches], strict=True)
    spans = tuple([next(filter(None, choices), None) for choices in each_result])
    branches = tuple([_on_parts(branch, given, spans)[0] for branch in branches])
    return list(map(Part, eqn.primitive.bind(*[part.value for part in parts], branches=branches), spans))


_CALLS = ("jit", "remat2")
_CONTROL = {"scan": _scan, "while": _while, "cond": _cond}
