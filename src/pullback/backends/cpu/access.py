"""Loads and stores, of scalars and of vectors. None touches memory outside its tensor."""

from collections.abc import Sequence
from typing import NamedTuple

from pullback.backends.cpu.mathematics import Definitions, Mathematics
from pullback.backends.cpu.packing import LONGEST_SHUFFLED_STRIDE
from pullback.backends.evaluation import components
from pullback.backends.scopes import Value
from pullback.backends.text import literal, memory_dtype, type_of
from pullback.compiler import index, scalar
from pullback.compiler.expression import Expr
from pullback.compiler.graph import Tensor
from pullback.core import dtypes
from pullback.core.dimensions import is_symbolic, larger
from pullback.core.dtypes import BOOL, INT64, UINT8, DType

_WIDE_FLOATS = (dtypes.FLOAT32, dtypes.FLOAT64)


class _Place(NamedTuple):
    """The real numbers that one access touches. The stride between lanes is None if it varies."""

    storage: Tensor
    dtype: DType
    offset: Expr
    stride: int | None
    mask: Expr


class _Piece(NamedTuple):
    """One load or store: its address or addresses, its typed mask or "", and where some lanes lie in it."""

    target: str
    mask: str
    # None for a gather or a scatter.
    positions: dict[int, int] | None


class Accessor(Mathematics):
    """A subclass supplies `pointer`."""

    def __init__(self, definitions: Definitions, private: dict[Tensor, int]) -> None:
        super().__init__(definitions)
        self.private, self.has_avx512 = private, definitions.target.has("avx512f")
        self.has_blends = not self.has_avx512 and any(map(definitions.target.has, ("avx", "avx2")))

    def pointer(self, storage: Tensor) -> str:
        """Return the address of a storage."""
        raise NotImplementedError

    def may_read_around(self, storage: Tensor, distance: int) -> bool:
        """Tell whether it is safe to read this many bytes before and after a storage."""
        return False

    def is_exposed(self, storage: Tensor) -> bool:
        """Tell whether the bytes after a storage may not exist."""
        return True

    def address(self, storage: Tensor, offset: Expr) -> Value:
        """Return the address at a scalar offset, adding each term in the scope where it changes."""
        (terms, shift), start = index.split(offset), self.pointer(storage)
        if not terms and not shift:
            return Value(start, None, 1, 0)
        if known := self.known.get((start, offset)):
            return known
        term, rest = (index.index(shift), offset - shift) if shift else self.deepest_term(offset)
        base, step = self.address(storage, rest), self.widened(term, 1, INT64)
        depth = self.at(max(base.depth, step.depth))
        text = self.let(f"getelementptr {type_of(memory_dtype(storage))}, ptr {base.text}, i64 {step.text}")
        return self.remember((start, offset), Value(text, None, 1, depth))

    def is_uniform(self, tensor: Tensor, offset: Expr) -> bool:
        """Tell whether all lanes of the current loop, if there are several, access the same element."""
        varies = self.vector and offset.variables & self.vector.variable.variables
        return not varies and self.private.get(tensor.storage, 1) == 1

    def _place(self, tensor: Tensor, offset: Expr, component: int, guard: Expr | None) -> _Place:
        """Find the elements for a load, or, given its guard, for a store."""
        storage, vector, mask = tensor.storage, self.vector, guard or scalar.all_of()
        copies = self.private.get(storage, 1)
        stride = index.stride(offset, vector.variable) if vector else 0
        if guard is None and stride is not None and copies == 1:
            # Lanes that nothing needs may read whatever lies there, which spares them a mask.
            beyond = larger(0, -offset.low, offset.high + 1 - tensor.size)
            beyond += abs(stride) * vector.width if vector and vector.mask is not mask else 0
            if not is_symbolic(beyond) and self.may_read_around(storage, beyond * tensor.dtype.itemsize):
                vector, guard = vector and vector._replace(mask=mask), mask
        if guard is None and not index.is_within(offset, tensor.size):
            if vector and copies == 1 and index.stride(offset, vector.variable):
                mask = (offset >= 0) & (offset < tensor.size)
            else:
                offset = scalar.clamp(offset, 0, larger(tensor.size - 1, 0))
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
        pieces, depth = self._pieces(place, lanes, max(written, default=0), False)
        kind, align, text = type_of(place.dtype, lanes), f"align {place.dtype.itemsize}", "poison"
        zeros = f"{kind} zeroinitializer"
        for target, mask, positions in pieces:
            if positions is None:
                source = f"<{lanes} x ptr> {align} {target}"
                loaded = self.let(f"call {kind} @llvm.masked.gather({source}, {mask}, {zeros})")
            elif mask:
                mask = self._never_constant(mask, lanes) if self.has_blends else mask
                loaded = self.let(f"call {kind} @llvm.masked.load(ptr {align} {target}, {mask}, {zeros})")
            else:
                # LLVM 22 may select between floats by a blend that reads 16 bytes from an operand's address.
                is_blended = self.has_blends and lanes == 1 and place.dtype in _WIDE_FLOATS
                is_alone = is_blended and self.is_exposed(place.storage)
                loaded = self.let(f"load {'volatile ' * is_alone}{kind}, ptr {target}, {align}")
            if positions is None or place.stride in (0, 1):
                text = loaded
            else:
                text = self.shuffle(
                    kind,
                    text,
                    loaded,
                    [lanes + positions[lane] if lane in positions else lane for lane in range(lanes)],
                )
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
            kind = type_of(place.dtype, lanes)
            align = f"align {place.dtype.itemsize}"
            for target, mask, positions in self._pieces(place, lanes, len(self.scopes) - 1, True)[0]:
                if positions is None:
                    targets = f"<{lanes} x ptr> {align} {target}"
                    self.do(f"call void @llvm.masked.scatter({kind} {text}, {targets}, {mask})")
                    continue
                stored = text if place.stride in (0, 1) else self._spread(kind, text, positions, lanes)
                if mask:
                    if self.has_avx512 and place.dtype not in _WIDE_FLOATS:
                        mask = self._never_constant(mask, lanes)
                    self.do(f"call void @llvm.masked.store({kind} {stored}, ptr {align} {target}, {mask})")
                else:
                    self.do(f"store {kind} {stored}, ptr {target}, {align}")

    def _never_constant(self, mask: str, lanes: int) -> str:
        """Hide a typed mask from LLVM 22, which can widen an access whose mask is a constant.

        For AVX-512, it joins a truncation to a store of one lane, and stores that at its earlier width. For
        AVX2, it may load a whole register, even one none of whose lanes is wanted.
        """
        if not self.vector or self.vector.first.op != "constant":
            return mask
        never = self.splat(self.let("icmp eq ptr %context, null"), BOOL, lanes)
        return f"{type_of(BOOL, lanes)} {self.let(f'xor {mask}, {never}')}"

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
        kind = type_of(place.dtype, 2 * lanes)
        self.do(f"store {kind} {pairs}, ptr {target}, align {place.dtype.itemsize}")

    def _in_lane(self, place: _Place, lane: int) -> Expr:
        assert self.vector and place.stride is not None
        return place.offset + (self.vector.first + lane - self.vector.variable) * place.stride

    def _pieces(self, place: _Place, lanes: int, depth: int, is_store: bool) -> tuple[list[_Piece], int]:
        """Divide an access into vectors, and move to its scope, which is no higher than `depth`."""
        stride = place.stride
        if lanes == 1:
            address = self.address(place.storage, place.offset)
            return [_Piece(address.text, "", {0: 0})], self.at(max(depth, address.depth))
        mask, mask_type = self.widened(place.mask, lanes), type_of(BOOL, lanes)
        if stride is None or is_symbolic(stride) or abs(stride) > LONGEST_SHUFFLED_STRIDE:
            offsets = self.value(place.offset)
            depth = self.at(max(depth, offsets.depth, mask.depth))
            base = f"{type_of(place.dtype)}, ptr {self.pointer(place.storage)}"
            targets = self.let(f"getelementptr {base}, {type_of(offsets.dtype, lanes)} {offsets.text}")
            return [_Piece(targets, f"{mask_type} {mask.text}", None)], depth
        # The lanes are spread over several vectors, of which the last moves back to end with the last lane.
        lowest, last = self._in_lane(place, 0 if stride > 0 else lanes - 1), abs(stride) * (lanes - 1)
        groups: dict[int, dict[int, int]] = {}
        for lane in range(lanes):
            position = lane * stride + last * (stride < 0)
            start = min(position - position % lanes, last + 1 - lanes)
            groups.setdefault(start, {})[lane] = position - start
        addresses = [self.address(place.storage, lowest + start) for start in groups]
        depth, pieces = self.at(max(depth, mask.depth, addresses[0].depth)), []
        for address, positions in zip(addresses, groups.values(), strict=True):
            if place.mask is scalar.all_of() and not (is_store and len(positions) < lanes):
                pieces.append(_Piece(address.text, "", positions))
            else:
                text = mask.text if stride == 1 else self._spread(mask_type, mask.text, positions, lanes)
                pieces.append(_Piece(address.text, f"{mask_type} {text}", positions))
        return pieces, depth

    def _spread(self, kind: str, vector: str, positions: dict[int, int], lanes: int) -> str:
        """Return the vector that has some lanes of another at these positions, and zeros elsewhere."""
        sources = {position: lane for lane, position in positions.items()}
        return self.shuffle(
            kind, vector, "zeroinitializer", [sources.get(position, lanes) for position in range(lanes)]
        )
