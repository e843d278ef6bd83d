"""Transposition: runs a linear program backwards, from the cotangents of its results to its arguments'."""

from collections.abc import Sequence
from itertools import compress
from typing import Any

from pullback.core import dtypes
from pullback.core.jaxpr import Atom, Jaxpr, JaxprEqn, Literal, Var, per_jaxpr
from pullback.core.lists import Flags, cut, interleave, partition
from pullback.core.primitive import as_list
from pullback.core.staging import stage
from pullback.core.tracing import ambient
from pullback.core.values import Array, as_array
from pullback.core.zeros import UndefinedPrimal, Zero
from pullback.primitives.arithmetic import add_any_p
from pullback.transforms.collectives import as_cotangent_of
from pullback.transforms.forward import nonzeros, wanted_or_nonzero, with_zeros

# These are linear in one operand at a time.
_PRODUCTS = frozenset({"mul", "div", "dot_general", "conv_general_dilated"})


def _is_linear(atom: Atom, known: dict[Var, Any]) -> bool:
    return not isinstance(atom, Literal) and atom not in known


def backward_pass(
    jaxpr: Jaxpr, consts: Sequence[Any], args: Sequence[Any], cotangents: Sequence[Any]
) -> list[Any]:
    """Return the cotangent, perhaps `Zero`, of each argument that is an `UndefinedPrimal`."""
    pairs = zip(jaxpr.all_invars, [*consts, *args], strict=True)
    known: dict[Var, Any] = {var: value for var, value in pairs if type(value) is not UndefinedPrimal}
    totals: dict[Var, Any] = {}

    def operand(atom: Atom) -> Any:
        if isinstance(atom, Literal):
            return atom.array
        return known[atom] if atom in known else UndefinedPrimal(atom.aval)

    def accumulate(atom: Atom, cotangent: Any) -> None:
        if cotangent is None or type(cotangent) is Zero or isinstance(atom, Literal) or atom in known:
            return
        cotangent = as_array(cotangent)
        if cotangent.dtype is not dtypes.float0:
            if cotangent.aval.varying != atom.aval.varying:
                cotangent = as_cotangent_of(cotangent, atom.aval)
            totals[atom] = add_any_p.apply(totals[atom], cotangent) if atom in totals else cotangent

    def total(var: Var) -> Any:
        return totals.pop(var) if var in totals else Zero(var.aval.to_tangent_aval())

    outer_source = ambient.source
    try:
        linear: list[JaxprEqn] = []
        for eqn in jaxpr.eqns:
            if all(isinstance(atom, Literal) or atom in known for atom in eqn.invars):
                ambient.source, primitive = eqn.source_info, eqn.primitive
                results = primitive.bind(*map(operand, eqn.invars), **primitive.get_bind_params(eqn.params))
                known.update(zip(eqn.outvars, as_list(primitive, results), strict=True))
            else:
                linear.append(eqn)
        for atom, cotangent in zip(jaxpr.outvars, cotangents, strict=True):
            accumulate(atom, cotangent)
        for eqn in reversed(linear):
            if totals.keys().isdisjoint(eqn.outvars) and not eqn.effects:
                continue
            source, primitive = eqn.source_info or outer_source, eqn.primitive
            ambient.source = source if source is None or source.is_derivative else source.derivative()
            if primitive.transpose is None:
                raise primitive.missing(
                    "Transpose rule (for reverse-mode differentiation)", "ad.primitive_transposes"
                )
            if primitive.name in _PRODUCTS and _is_linear(eqn.invars[1], known):
                if primitive.name == "div" or _is_linear(eqn.invars[0], known):
                    raise TypeError(
                        f"The function to transpose is not linear: {primitive.name} at {eqn.source_info} "
                        "multiplies two linear values, or divides by one. A custom JVP rule must be linear "
                        "in its tangents; for a function that is not linear, use jax.vjp."
                    )
            incoming = list(map(total, eqn.outvars)) if primitive.multiple_results else total(eqn.outvars[0])
            outgoing = primitive.transpose(incoming, *map(operand, eqn.invars), **eqn.params)
            if outgoing is not Zero:
                for atom, cotangent in zip(eqn.invars, outgoing, strict=True):
                    accumulate(atom, cotangent)
    finally:
        ambient.source = outer_source
    return [total(var) for var in jaxpr.invars if var not in known]


@per_jaxpr
def transpose_jaxpr(
    jaxpr: Jaxpr, linear: Flags, nonzero: Flags, instantiate: bool | Flags
) -> tuple[Jaxpr, Flags]:
    """Return the transposed program, and which linear arguments it gives cotangents for.

    It takes the other arguments and then the nonzero cotangents.
    """
    known_avals, linear_avals = partition(linear, jaxpr.in_avals)
    flags: list[bool] = []

    def transposed(*args: Array) -> list[Array]:
        known, cotangents = cut(list[Any](args), len(known_avals))
        operands = interleave(linear, known, map(UndefinedPrimal, linear_avals))
        results = backward_pass(
            jaxpr, jaxpr.consts, operands, with_zeros(nonzero, cotangents, jaxpr.out_avals)
        )
        flags.extend(wanted_or_nonzero(instantiate, results))
        return nonzeros(results, flags)

    cotangent_avals = [aval.to_tangent_aval() for aval in compress(jaxpr.out_avals, nonzero)]
    return stage(transposed, known_avals + cotangent_avals), tuple(flags)


def linear_flags(operands: Sequence[Any]) -> Flags:
    """Tell which operands of a transpose rule are to get cotangents."""
    return tuple([type(operand) is UndefinedPrimal for operand in operands])


def spread_cotangents(
    linear: Sequence[bool], nonzero: Sequence[bool], cotangents: Sequence[Any]
) -> list[Any]:
    """Return a transpose rule's result, given the results of a transposed program."""
    absent = [None] * len(linear)
    return interleave(linear, absent, interleave(nonzero, absent, cotangents))
