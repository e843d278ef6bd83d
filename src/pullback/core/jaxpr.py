"""Jaxprs: typed straight-line programs over primitives."""

from __future__ import annotations

from collections.abc import Callable, Hashable, Iterable, Iterator, Sequence
from functools import partial, wraps
from typing import Any, NamedTuple, TypeAlias, TypeVar, cast

from pullback.core.errors import JaxprTypeError
from pullback.core.primitive import Effect, Primitive, as_list, no_effects
from pullback.core.source import Source
from pullback.core.tracing import ambient
from pullback.core.types import ShapedArray
from pullback.core.values import Array, as_array, constant

FunctionT = TypeVar("FunctionT", bound=Callable[..., Any])


class Var:
    """A name for one value."""

    __slots__ = ("aval",)

    def __init__(self, aval: ShapedArray) -> None:
        self.aval = aval

    def __repr__(self) -> str:
        return f"Var(id={id(self)}):{self.aval}"


class DropVar(Var):
    """A result that nothing reads."""

    __slots__ = ()


class Literal:
    """A scalar constant."""

    __slots__ = ("array", "aval")
    __hash__ = None  # type: ignore[assignment]

    def __init__(self, val: Any, aval: ShapedArray) -> None:
        self.array: Array = val if type(val) is Array else constant(val, aval.dtype, aval.weak_type)
        self.aval = aval

    @property
    def val(self) -> Array:
        return self.array

    def __repr__(self) -> str:
        return f"{self.array}:{self.aval.str_short(short_dtypes=True)}"


Atom: TypeAlias = Var | Literal


class JaxprEqn:
    """One application of a primitive."""

    __slots__ = ("effects", "invars", "outvars", "params", "primitive", "source_info")

    def __init__(
        self,
        invars: Sequence[Atom],
        outvars: Sequence[Var],
        primitive: Primitive,
        params: dict[str, Any],
        effects: frozenset[Effect] = no_effects,
        source_info: Source | None = None,
    ) -> None:
        self.invars, self.outvars, self.primitive = invars, outvars, primitive
        self.params, self.effects, self.source_info = params, effects, source_info

    def replace(self, **changes: Any) -> JaxprEqn:
        """Return a copy with the given attributes replaced."""
        return JaxprEqn(**{name: getattr(self, name) for name in self.__slots__} | changes)

    def __repr__(self) -> str:
        return _Printer().equation(self, "")


class DebugInfo(NamedTuple):
    """What error messages call a traced function and its arguments."""

    traced_for: str
    func_name: str
    name_arguments: Callable[[], Sequence[str]] = tuple

    @property
    def arg_names(self) -> tuple[str, ...]:
        return tuple(self.name_arguments())


class Jaxpr:
    """A program, with the values of the constants that it closes over."""

    __slots__ = (
        "__weakref__",
        "consts",
        "constvars",
        "debug_info",
        "derived",
        "effects",
        "eqns",
        "invars",
        "outvars",
    )

    def __init__(
        self,
        constvars: Sequence[Var] | Jaxpr,
        invars: Sequence[Any],
        outvars: Sequence[Atom] = (),
        eqns: Sequence[JaxprEqn] = (),
        effects: Iterable[Effect] | None = None,
        debug_info: DebugInfo | None = None,
        consts: Sequence[Any] = (),
    ) -> None:
        if isinstance(constvars, Jaxpr):  # Called as `ClosedJaxpr(jaxpr, consts)`.
            whole, consts = constvars, invars
            constvars, invars = whole.all_invars[: len(consts)], whole.all_invars[len(consts) :]
            outvars, eqns, effects, debug_info = whole.outvars, whole.eqns, whole.effects, whole.debug_info
        self.constvars: list[Var] = list(constvars)
        self.invars: list[Var] = list(invars)
        self.outvars: list[Atom] = list(outvars)
        self.eqns: list[JaxprEqn] = list(eqns)
        self.consts: list[Any] = list(consts)
        if effects is None:
            effects = (effect for eqn in eqns for effect in eqn.effects)
        self.effects: frozenset[Effect] = frozenset(effects)
        self.debug_info: DebugInfo | None = debug_info
        # Transformed and compiled forms, which live exactly as long as the program does.
        self.derived: dict[Hashable, Any] = {}

    @property
    def jaxpr(self) -> Jaxpr:
        return self

    @property
    def all_invars(self) -> list[Var]:
        return self.constvars + self.invars

    @property
    def in_avals(self) -> list[ShapedArray]:
        return [var.aval for var in self.invars]

    @property
    def out_avals(self) -> list[ShapedArray]:
        return [atom.aval for atom in self.outvars]

    def replace(self, **changes: Any) -> Jaxpr:
        """Return a copy with the given attributes replaced."""
        kept = ("constvars", "invars", "outvars", "eqns", "debug_info", "consts")
        return Jaxpr(**{name: getattr(self, name) for name in kept} | changes)

    def pretty_print(self) -> str:
        """Return the program as text."""
        return _Printer().program(self, "")

    __repr__ = pretty_print


def per_jaxpr(function: FunctionT) -> FunctionT:
    """Remember a function's results, by its other arguments, on the jaxpr that is its first."""

    @wraps(function)
    def remembering(jaxpr: Jaxpr, *args: Hashable) -> Any:
        key = (function, *args)
        if key not in jaxpr.derived:
            jaxpr.derived[key] = function(jaxpr, *args)
        return jaxpr.derived[key]

    return cast(FunctionT, remembering)


@per_jaxpr
def _last_uses(jaxpr: Jaxpr) -> dict[JaxprEqn, set[Var]]:
    """Return, for each equation, the variables that nothing reads after it."""
    needed = {atom for atom in jaxpr.outvars if isinstance(atom, Var)}
    found = {}
    for eqn in reversed(jaxpr.eqns):
        found[eqn] = {atom for atom in (*eqn.invars, *eqn.outvars) if isinstance(atom, Var)} - needed
        needed |= found[eqn]
    return found


def eval_jaxpr(
    jaxpr: Jaxpr, consts: Sequence[Any], *args: Any, propagate_source_info: bool = True
) -> list[Any]:
    """Apply each equation under the current trace, and return the program's results."""
    values: dict[Var, Any] = dict(zip(jaxpr.all_invars, map(as_array, (*consts, *args)), strict=True))
    outer_source, trace = ambient.source, ambient.trace
    # Under a trace that records, values hold no memory that would be worth the search for their last uses.
    last_uses = {} if hasattr(trace, "eqns") else _last_uses(jaxpr)
    try:
        for eqn in jaxpr.eqns:
            if propagate_source_info:
                ambient.source = eqn.source_info or outer_source
            primitive = eqn.primitive
            operands = [atom.array if isinstance(atom, Literal) else values[atom] for atom in eqn.invars]
            results = trace.process_primitive(primitive, operands, primitive.get_bind_params(eqn.params))
            if primitive.multiple_results:
                values.update(zip(eqn.outvars, results, strict=True))
            else:
                values[eqn.outvars[0]] = results
            for var in last_uses.get(eqn, ()):
                del values[var]
    finally:
        ambient.source = outer_source
    return [atom.array if isinstance(atom, Literal) else values[atom] for atom in jaxpr.outvars]


def jaxpr_as_fun(jaxpr: Jaxpr) -> Callable[..., list[Any]]:
    """Return the program as a function of its arguments."""
    return partial(eval_jaxpr, jaxpr, jaxpr.consts)


def jaxprs_in(params: dict[str, Any]) -> Iterator[Jaxpr]:
    """Yield the programs among an equation's params."""
    for value in params.values():
        yield from (item for item in (value if type(value) is tuple else (value,)) if isinstance(item, Jaxpr))


def subjaxprs(jaxpr: Jaxpr) -> Iterator[Jaxpr]:
    """Yield the programs that the equations of `jaxpr` directly contain."""
    for eqn in jaxpr.eqns:
        yield from jaxprs_in(eqn.params)


def check_jaxpr(jaxpr: Jaxpr) -> None:
    """Raise `JaxprTypeError` unless each variable is defined once, before its uses, with its rule's type."""
    defined: set[Var] = set()

    def define(variables: Iterable[Var], where: object) -> None:
        for var in variables:
            if var in defined:
                raise JaxprTypeError(f"A variable of type {var.aval} is bound twice, again in {where}")
            defined.add(var)

    def use(atoms: Iterable[Atom], where: object) -> None:
        for atom in atoms:
            if isinstance(atom, Var) and atom not in defined:
                raise JaxprTypeError(
                    f"A variable of type {atom.aval} is not defined before its use in {where}"
                )

    define(jaxpr.all_invars, "the arguments")
    for eqn in jaxpr.eqns:
        use(eqn.invars, eqn)
        for inner in jaxprs_in(eqn.params):
            check_jaxpr(inner)
        try:
            result, _ = eqn.primitive.abstract_eval(*(atom.aval for atom in eqn.invars), **eqn.params)
        except (TypeError, ValueError) as error:
            raise JaxprTypeError(f"{error}\nin {eqn}") from error
        avals = as_list(eqn.primitive, result)
        if len(avals) != len(eqn.outvars) or not all(
            map(ShapedArray.matches, avals, (v.aval for v in eqn.outvars))
        ):
            raise JaxprTypeError(f"The results should have the types {', '.join(map(str, avals))} in {eqn}")
        define(eqn.outvars, eqn)
    use(jaxpr.outvars, "the results")


class _Printer:
    def __init__(self) -> None:
        self.names: dict[Var, str] = {}

    def atom(self, atom: Atom) -> str:
        if isinstance(atom, Literal | DropVar):
            return repr(atom) if isinstance(atom, Literal) else "_"
        if atom not in self.names:
            number, letters = len(self.names), ""
            while number or not letters:
                number, digit = divmod(number, 26)
                letters = chr(ord("a") + digit) + letters
            self.names[atom] = letters
        return self.names[atom]

    def binders(self, variables: Iterable[Var]) -> str:
        return " ".join(f"{self.atom(var)}:{var.aval.str_short(short_dtypes=True)}" for var in variables)

    def param(self, value: Any, indent: str) -> str:
        if isinstance(value, Jaxpr):
            return self.program(value, indent)
        if type(value) is tuple and value and isinstance(value[0], Jaxpr):
            branches = "".join(f"\n{indent}  {self.program(item, indent + '  ')}" for item in value)
            return f"({branches}\n{indent})"
        return getattr(value, "__name__", None) or str(value)

    def equation(self, eqn: JaxprEqn, indent: str) -> str:
        results, inner = self.binders(eqn.outvars), indent + "  "
        params = [f"{key}={self.param(value, inner)}" for key, value in sorted(eqn.params.items())]
        text = " ".join(params)
        if "\n" in text or len(text) > 60:
            text = "".join(f"\n{inner}{param}" for param in params) + f"\n{indent}"
        head = f"{eqn.primitive.name}[{text}]" if params else eqn.primitive.name
        return " ".join([f"{results} = {head}", *map(self.atom, eqn.invars)])

    def program(self, jaxpr: Jaxpr, indent: str) -> str:
        head = f"{{ lambda {self.binders(jaxpr.constvars)}; {self.binders(jaxpr.invars)}. let"
        inner = indent + "    "
        body = "".join(f"\n{inner}{self.equation(eqn, inner)}" for eqn in jaxpr.eqns)
        results = ", ".join(map(self.atom, jaxpr.outvars)) + "," * (len(jaxpr.outvars) == 1)
        return f"{head}{body}\n{indent}  in ({results}) }}" if body else f"{head}  in ({results}) }}"
