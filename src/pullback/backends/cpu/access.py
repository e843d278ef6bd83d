"""Loads and stores, of scalars and of vectors. None touches memory outside its tensor."""

from collections.abc import Sequence
from typing import NamedTuple

from pullback.backends.cpu.costs import LONGEST_SHUFFLED_STRIDE
from pullback.backends.evaluation import Evaluator, components
from pullback.backends.scopes import Value
from pullback.backends.text import literal, type_of
from pullback.compiler import index, scalar
from pullback.compiler.expression import Expr
from pullback.compiler.graph import Tensor
from pullback.core import dtypes
from pullback.core.dtypes import BOOL, INT64, UINT8, DType


class _Place(NamedTuple):
    """The real numbers that one access touches. The stride between lanes is None if it varies."""

    storage: Tensor
    dtype: DType
    offset: Expr
    stride: int | None
    mask: Expr


def memory_dtype(tensor: Tensor) -> DType:
    """Return the dtype of the units in which a tensor is addressed."""
    return UINT8 if tensor.dtype is BOOL else dtypes.real_dtype(tensor.dtype)


class Accessor(Evaluator):
    """A subclass supplies `pointer`."""

    def __init__(self, private: dict[Tensor, int]) -> None:
        super().__init__()
        self.private = private

    def pointer(self, storage: Tensor) -> str:
        """Return the address of a storage."""
        raise NotImplementedError

    def address(self, storage: Tensor, offset: Expr) -> Value:
        """Return the address at a scalar offset, adding each term in the scope where it changes."""
        terms, shift = index.split(offset)
        if not terms and not shift:
            return Value(self.pointer(storage), None, 1, 0)
        if known := self.known.get((storage, offset)):
            return known
        term, rest = (index.index(shift), offset - shift) if shift else self.deepest_term(offset)
        base, step = self.address(storage, rest), self.widened(term, 1, INT64)
        depth = self.at(max(base.depth, step.depth))
        text = self.let(f"getelementptr {type_of(memory_dtype(storage))}, ptr {base.text}, i64 {step.text}")
        return self.remember((storage, offset), Value(text, None, 1, depth))

    def is_uniform(self, tensor: Tensor, offset: Expr) -> bool:
        """Tell whether all lanes of the current loop, if there are several, access one and the same element."""
        varies = self.vector and offset.variables & self.vector.variable.variables
        return not varies and self.private.get(tensor.storage, 1) == 1

    def _place(self, tensor: Tensor, offset: Expr, component: int, guard: Expr | None) -> _Place:
        """Find the elements for a load, or, given its guard, for a store."""
        storage, vector, mask = tensor.storage, self.vector, guard or scalar.all_of()
        copies = self.private.get(storage, 1)
        if guard is None and (offset.low < 0 or offset.high >= tensor.size):
            if vector and copies == 1 and index.stride(offset, vector.variable):
                mask = (offset >= 0) & (offset < tensor.size)
            else:
                offset = scalar.clamp(offset, 0, tensor.size - 1)
        if vector and offset.variables & vector.variable.variables:
            mask &= vector.mask
        if tensor.dtype in dtypes.COMPLEX:
            offset = offset * 2 + component
        if vector and copies > 1:
            offset = offset * copies + (vector.variable - vector.first)
        return _Place(
            storage,
            memory_dtype(tensor),
            offset,
            index.stride(offset, vector.variable) if vector else 0,
            mask,
        )

    def load(self, load: Expr, component: int) -> Value:
        return self.load_from(load.attribute, load.args[0], component)

    def load_from(self, tensor: Tensor, offset: Expr, component: int) -> Value:
        """Return what is in memory now."""
        place = self._place(tensor, offset, component, None)
        lanes = self.vector.width if self.vector and place.stride != 0 else 1
        written = [depth for depth, scope in enumerate(self.scopes) if place.storage in scope.writes]
        if self.vector and lanes > 1:  # Its address may be the same outside the loop, but not its meaning.
            written.append(self.known[self.vector].depth)
        target, mask, picks, depth = self._prepare_access(place, lanes)
        depth = self.at(max([depth, *written]))
        width = lanes if picks is None else max(picks) + 1
        kind, align = type_of(place.dtype, width), f"align {place.dtype.itemsize}"
        if picks is None and lanes > 1:
            text = self.let(
                f"call {kind} @llvm.masked.gather(<{lanes} x ptr> {align} {target}, {mask}, {kind} zeroinitializer)"
            )
        elif mask:
            text = self.let(
                f"call {kind} @llvm.masked.load(ptr {align} {target}, {mask}, {kind} zeroinitializer)"
            )
        else:
            text = self.let(f"load {kind}, ptr {target}, {align}")
        if picks is not None and picks != range(lanes):
            text = self.shuffle(kind, text, "poison", picks)
        if tensor.dtype is BOOL:
            text = self.let(f"icmp ne {type_of(UINT8, lanes)} {text}, {literal(0, UINT8, lanes)}")
        return Value(text, dtypes.real_dtype(tensor.dtype), lanes, depth)

    def store_to(self, tensor: Tensor, offset: Expr, value: Expr, guard: Expr) -> None:
        """Write a value where `guard` holds. A guard on a scalar store must be true."""
        parts = components(scalar.convert(value, UINT8) if value.dtype is BOOL else value)
        for component, part in enumerate(parts):
            place = self._place(tensor, offset, component, guard)
            lanes = self.vector.width if self.vector and place.stride != 0 else 1
            if len(parts) == 2 and place.stride == 2 and place.mask is scalar.all_of():
                return self._store_pairs(place, parts, lanes)
            text = self.operand(part, lanes)
            target, mask, picks, _ = self._prepare_access(place, lanes, is_store=True)
            self.here()
            kind, align = type_of(place.dtype, lanes), f"align {place.dtype.itemsize}"
            if picks is not None and picks != range(lanes):
                text, kind = (
                    self.shuffle(kind, text, "zeroinitializer", _spread(picks)),
                    type_of(place.dtype, max(picks) + 1),
                )
            if picks is None and lanes > 1:
                self.do(
                    f"call void @llvm.masked.scatter({kind} {text}, <{lanes} x ptr> {align} {target}, {mask})"
                )
            elif mask:
                self.do(f"call void @llvm.masked.store({kind} {text}, ptr {align} {target}, {mask})")
            else:
                self.do(f"store {kind} {text}, ptr {target}, {align}")

    def _store_pairs(self, place: _Place, parts: Sequence[Expr], lanes: int) -> None:
        real, imaginary = (self.operand(part, lanes) for part in parts)
        target = self.address(place.storage, self._in_lane(place, 0)).text
        self.here()
        pairs = self.shuffle(
            type_of(place.dtype, lanes),
            real,
            imaginary,
            [at // 2 + at % 2 * lanes for at in range(2 * lanes)],
        )
        self.do(
            f"store {type_of(place.dtype, 2 * lanes)} {pairs}, ptr {target}, align {place.dtype.itemsize}"
        )

    def _in_lane(self, place: _Place, lane: int) -> Expr:
        assert self.vector and place.stride is not None
        return place.offset + (self.vector.first + lane - self.vector.variable) * place.stride

    def _prepare_access(
        self, place: _Place, lanes: int, is_store: bool = False
    ) -> tuple[str, str, range | None, int]:
        """Return the address or addresses, the typed mask or "", the position of each lane there, and the depth."""
        stride = place.stride
        if lanes == 1:
            address = self.address(place.storage, place.offset)
            return address.text, "", None, address.depth
        mask, mask_type = self.widened(place.mask, lanes), type_of(BOOL, lanes)
        if stride is None or abs(stride) > LONGEST_SHUFFLED_STRIDE:
            offsets = self.value(place.offset)
            depth = self.at(max(offsets.depth, mask.depth))
            base = f"{type_of(place.dtype)}, ptr {self.pointer(place.storage)}"
            targets = self.let(f"getelementptr {base}, {type_of(offsets.dtype, lanes)} {offsets.text}")
            return targets, f"{mask_type} {mask.text}", None, depth
        picks = range(0, abs(stride) * lanes, abs(stride))[:: 1 if stride > 0 else -1]
        address = self.address(place.storage, self._in_lane(place, 0 if stride > 0 else lanes - 1))
        depth = self.at(max(address.depth, mask.depth))
        if place.mask is scalar.all_of() and not (is_store and abs(stride) > 1):
            return address.text, "", picks, depth
        text = (
            mask.text
            if stride == 1
            else self.shuffle(mask_type, mask.text, "zeroinitializer", _spread(picks))
        )
        return address.text, f"{type_of(BOOL, max(picks) + 1)} {text}", picks, depth


def _spread(picks: range) -> list[int]:
    """Return the shuffle that moves each lane to its position, and fills the gaps from the second operand."""
    return [picks.index(position) if position in picks else len(picks) for position in range(max(picks) + 1)]
