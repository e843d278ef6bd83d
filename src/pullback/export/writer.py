"""Turns stripped programs into a file's tables, in which each type, array and program stands once."""

from collections.abc import Hashable
from typing import Any

import numpy as np
from numpy.typing import NDArray

from pullback.core import dtypes
from pullback.core.jaxpr import Atom, Jaxpr, JaxprEqn, Literal
from pullback.core.types import ShapedArray
from pullback.core.values import Array
from pullback.export.catalogue import lookup
from pullback.export.container import FormatError
from pullback.export.kinds import DTYPE, FLAG, OFFSET, per_axis, row

# An array's sizes follow from the type rules, which cannot always prove that they are not negative.
TYPE = row(DTYPE, per_axis(OFFSET), FLAG, make=lambda dtype, shape, weak: ShapedArray(shape, dtype, weak))


def _bytes_of(array: Array) -> NDArray[np.uint8]:
    """Return the elements in row-major order. pullback runs only on little-endian processors."""
    if array.dtype is dtypes.float0:
        return np.empty(0, np.uint8)
    contents = np.ascontiguousarray(array._contents).reshape(-1).view(np.uint8)
    # NumPy takes any byte but 0 as true.
    return np.minimum(contents, 1) if array.dtype is dtypes.BOOL else contents


class Writer:
    """Collects `tables` for the structure, and `data`, the bytes of each array."""

    def __init__(self) -> None:
        self.tables: dict[str, list[Any]] = {"types": [], "arrays": [], "programs": []}
        self.data: list[NDArray[np.uint8]] = []
        self._numbers: dict[Hashable, int] = {}

    def _append(self, table: str, key: Hashable, entry: Any) -> None:
        self._numbers[key] = len(self.tables[table])
        self.tables[table].append(entry)

    def _type(self, aval: ShapedArray) -> int:
        if aval not in self._numbers:
            self._append("types", aval, TYPE.write((aval.dtype, aval.shape, aval.weak_type), self))
        return self._numbers[aval]

    def _array(self, aval: ShapedArray, array: Array) -> int:
        key = aval, id(array) if aval.shape else _bytes_of(array).tobytes()
        if key not in self._numbers:
            self._append("arrays", key, self._type(aval))
            self.data.append(_bytes_of(array))
        return self._numbers[key]

    def program(self, jaxpr: Jaxpr) -> int:
        """Return the number of a program, after adding it and those within it to the tables."""
        if jaxpr not in self._numbers:
            self._append("programs", jaxpr, self._program(jaxpr))
        return self._numbers[jaxpr]

    def _program(self, jaxpr: Jaxpr) -> dict[str, Any]:
        atoms = [atom for eqn in jaxpr.eqns for atom in eqn.invars] + jaxpr.outvars
        arrays = {
            id(var): self._array(var.aval, x) for var, x in zip(jaxpr.constvars, jaxpr.consts, strict=True)
        }
        arrays |= {
            id(atom): self._array(atom.aval, atom.array) for atom in atoms if isinstance(atom, Literal)
        }
        constants = dict.fromkeys(arrays.values())
        defined: list[int | Atom] = [
            *constants,
            *jaxpr.invars,
            *[x for eqn in jaxpr.eqns for x in eqn.outvars],
        ]
        numbers = {value: number for number, value in enumerate(defined)}

        def number(atom: Atom) -> int:
            return numbers[arrays[id(atom)] if id(atom) in arrays else atom]

        return {
            "constants": list(constants),
            "arguments": [self._type(aval) for aval in jaxpr.in_avals],
            "equations": [
                [
                    eqn.primitive.name,
                    list(map(number, eqn.invars)),
                    self._params(eqn),
                    [self._type(var.aval) for var in eqn.outvars],
                ]
                for eqn in jaxpr.eqns
            ],
            "results": list(map(number, jaxpr.outvars)),
        }

    def _params(self, eqn: JaxprEqn) -> Any:
        found = lookup(eqn.primitive.name)
        assert found is not None
        entry = found[1]
        try:
            return entry.params.write({k: v for k, v in eqn.params.items() if k not in entry.implied}, self)
        except FormatError as error:
            raise FormatError(f"in {eqn.primitive.name}, {error}") from None
