"""Writes the statements of a scheduled program as LLVM functions."""

from __future__ import annotations

import zlib
from collections import Counter
from collections.abc import Callable, Sequence
from contextlib import AbstractContextManager, nullcontext
from typing import NamedTuple

from pullback.backends.cpu.frames import LONGEST_FUNCTION, Frame, Module
from pullback.backends.cpu.services import ABORTED, ENDED, UNKNOWN
from pullback.backends.cpu.tile import tile_function, transposition_function
from pullback.backends.cpu.units import Effort, Functions
from pullback.backends.evaluation import Lanes, components, from_components
from pullback.backends.scopes import Value
from pullback.backends.text import type_of
from pullback.compiler import index, scalar
from pullback.compiler.contracting import count_accesses
from pullback.compiler.expression import Expr, node, variable
from pullback.compiler.graph import ABORT, Formula, Tensor
from pullback.compiler.scalar import neutral_element
from pullback.compiler.statements import (
    Copy,
    Exchange,
    HostCall,
    LibraryCall,
    Loop,
    NativeCall,
    Statement,
    Store,
    Switch,
    Tile,
    Transposition,
    While,
)
from pullback.core import dtypes
from pullback.core.dimensions import at_most, is_symbolic, larger, typical
from pullback.core.dtypes import INT32, INT64, DType

# A nest with this much work is worth a call.
_SMALLEST_OUTLINED = 4000
# A body longer than this is masked in every step instead of being written again for the last.
_LONGEST_REPEATED = 24
_MANY_STEPS = 100
# A loop with more work than this looks for Ctrl-C: some tens of milliseconds, if it is scalar work.
_MOST_UNPOLLED = 1 << 26
# A look costs little, and a step that touches fresh pages takes far longer than its work says.
_WORK_BETWEEN_POLLS = 1 << 23
# Tiles get through about this much more work in that time.
_TILE_SPEEDUP = 16


class _Accumulator(NamedTuple):
    """The registers in which a store's values are combined while a loop runs."""

    slots: list[str]
    lanes: int
    # Whether the loop includes the vectorised one, so that the lanes are parts of one result.
    spans_lanes: bool


def _steps_of(loop: Loop) -> Expr:
    return loop.limit or index.index(loop.steps)


def write_program(module: Module) -> Functions:
    """Return the functions of a module's program, of which `program` is the entry point."""
    main = _Function(module, module.program.body, None)
    main.statements(module.program.body)
    module.functions.define("i32", main.text(), main.effort, "program")
    return module.functions


class _Function(Frame):
    def __init__(self, module: Module, body: Sequence[Statement], caller: Frame | None) -> None:
        super().__init__(module, body, caller)
        self.accumulators: dict[Store, _Accumulator] = {}

    def _is_outlined(self, statement: Statement) -> bool:
        if not isinstance(statement, Loop) or statement.is_block:
            return isinstance(statement, Loop) and statement.threaded
        # A long program repeats its kernels, and what is left between their calls is quick to compile.
        repeats = self.module.is_long and self.runs == 1 and typical(statement.steps) > statement.lanes
        return statement.threaded or repeats or typical(statement.work) >= _SMALLEST_OUTLINED

    def _inline_length(self, statement: Statement) -> int:
        return 2 * len(statement.accesses) if self._is_outlined(statement) else statement.length

    def statements(self, statements: Sequence[Statement]) -> None:
        """Write the statements of a block, in functions of their own where they are long."""
        runs: list[list[Statement]] = [[]]
        length = 0
        for statement in statements:
            length += self._inline_length(statement)
            if length > LONGEST_FUNCTION and runs[-1]:
                runs.append([])
                length = self._inline_length(statement)
            runs[-1].append(statement)
        for run in runs:
            writer = self if len(runs) == 1 else _Function(self.module, run, self)
            for statement in run:
                if reports := statement in self.module.reporting:
                    writer._announce(statement.steps if isinstance(statement, Loop) else UNKNOWN)
                writer._statement(statement, self._is_outlined(statement))
                if reports:
                    writer._announce(ENDED)
            if writer is not self:
                self._call(writer)

    def _statement(self, statement: Statement, outlined: bool = False) -> None:
        self.here()
        if isinstance(statement, Store):
            self._store(statement)
        elif isinstance(statement, Loop):
            if outlined or statement.threaded:
                callee = _Function(self.module, [statement], self)
                callee._repeated(statement)
                unit = statement.grain * statement.lanes
                parts = (_steps_of(statement) + (unit - 1)) // unit if statement.threaded else None
                if statement.together:
                    self._call_together(callee, statement.steps)
                else:
                    self._call(callee, parts, statement.shared_if)
            else:
                self._repeated(statement)
        elif isinstance(statement, Copy):
            self._copy(statement)
        elif isinstance(statement, While):
            self._repeated(statement)
        elif isinstance(statement, Switch):
            self._switch(statement)
        elif isinstance(statement, Tile):
            self._tile(statement)
        elif isinstance(statement, Transposition):
            text = transposition_function(statement.target.dtype, statement.size, bool(statement.real))
            sizes = [*statement.row_strides, *(statement.real or ())]
            self._call_on_block(text, (statement.target, statement.source), statement.offsets, sizes)
        elif isinstance(statement, Exchange):
            self._exchange(statement)
        elif isinstance(statement, NativeCall):
            self._native_call(statement)
        elif isinstance(statement, LibraryCall):
            for output, start in statement.outputs:
                if start is not None:
                    self._statement(Copy(output, start))
            addresses = ", ".join([f"ptr {self.pointer(x.storage)}" for x in statement.arguments])
            threads = statement.set_threads and self.let(f"call i32 @{statement.set_threads}(i32 1)")
            self.do(f"call void @{statement.symbol}({addresses})")
            if threads:
                self.let(f"call i32 @{statement.set_threads}(i32 {threads})")
        else:
            assert isinstance(statement, HostCall)
            addresses = self._list([*statement.inputs, *statement.outputs])
            call = f"call i32 @pullback_host(ptr %context, i64 {statement.number}, ptr {addresses})"
            self._check(self.let(call))

    def _exchange(self, exchange: Exchange) -> None:
        source, target, count = exchange.source, exchange.target, exchange.routes.shape[-1]
        # Devices that have gone different ways must not take each other's messages.
        tag = zlib.crc32(f"{source.shape} {target.shape} {source.dtype}".encode())
        size = target.nbytes // count
        operands = [f"ptr {self.pointer(x.storage)}" for x in (source, target, exchange.routes)]
        operands += [f"i64 {self.size(number)}" for number in (count, size, size * exchange.deals, tag)]
        self.here()
        self._check(self.let(f"call i32 @pullback_exchange(ptr %context, {', '.join(operands)})"))

    def _native_call(self, call: NativeCall) -> None:
        def operand(x: Expr | Tensor | tuple[Expr, ...]) -> str:
            if not isinstance(x, tuple):
                return (
                    f"ptr {self.pointer(x.storage)}" if isinstance(x, Tensor) else f"i64 {self.value(x).text}"
                )
            words, addresses = self._list(x), self.in_prologue(f"alloca [{len(x)} x ptr]")
            for at in range(len(x)):
                word, slot = (
                    self.let(f"getelementptr i64, ptr {each}, i64 {at}") for each in (words, addresses)
                )
                self.do(f"store ptr {word}, ptr {slot}")
            return f"ptr {addresses}"

        operands = ", ".join(map(operand, call.operands))
        self.here()
        self.do(
            f"store i32 {self.let(f'call i32 @{call.symbol}({operands})')}, ptr {self.pointer(call.status)}"
        )

    def _store(self, store: Store) -> None:
        if store.combine == ABORT:
            self._abort_if(store.value & self.vector.mask if self.vector else store.value)
        elif accumulator := self.accumulators.get(store):
            assert store.combine
            total = self._read(accumulator, store.value.dtype)
            updated = scalar.apply(store.combine, total, store.value)
            self._write(
                accumulator,
                scalar.select(self.vector.mask, updated, total)
                if self.vector and accumulator.spans_lanes
                else updated,
            )
        else:
            self._store_value(store, store.value)

    def _abort_if(self, failed: Expr) -> None:
        text, _, lanes, _ = self.value(failed)
        self.here()
        self.may_fail = True
        if lanes > 1:
            text = self.let(f"call i1 @llvm.vector.reduce.or({type_of(dtypes.BOOL, lanes)} {text})")
        with self.when(text, unlikely=True):
            self.do(f"store atomic i64 {ABORTED}, ptr %context monotonic, align 8")
            self.do(f"ret i32 {ABORTED}")
            self.label(self.fresh("unreached"))

    def _store_value(self, store: Store, value: Expr) -> None:
        tensor, offset, guard, op = store.tensor, store.offset, store.guard, store.combine
        if self.is_uniform(tensor, offset):
            if self.vector:
                assert op is not None and guard is scalar.all_of()
                value = scalar.select(self.vector.mask, value, neutral_element(op, value.dtype))
                value = self.across_lanes(op, value, self.vector.width)
            elif guard is not scalar.all_of():
                with self.when(self.value(guard).text):
                    return self._store_value(Store(tensor, offset, value, scalar.all_of(), op), value)
        if op:
            old = [
                self.opaque(self.load_from(tensor, offset, part)) for part in range(len(components(value)))
            ]
            value = scalar.apply(op, from_components(old), value)
        self.store_to(tensor, offset, value, guard)
        if isinstance(tensor, Formula):  # It is written once, so a later load of this element can be spared.
            depth = self.here()
            for load, part in zip(components(tensor.load(offset)), components(value), strict=True):
                self.remember(load, self.value(part)._replace(depth=depth))

    def _read(self, accumulator: _Accumulator, dtype: DType) -> Expr:
        depth, dtype = self.here(), dtypes.real_dtype(dtype)
        kind = type_of(dtype, accumulator.lanes)
        texts = [self.let(f"load {kind}, ptr {slot}") for slot in accumulator.slots]
        return from_components([self.opaque(Value(text, dtype, accumulator.lanes, depth)) for text in texts])

    def _write(self, accumulator: _Accumulator, value: Expr) -> None:
        for slot, part in zip(accumulator.slots, components(value), strict=True):
            text = self.operand(part, accumulator.lanes)
            self.here()
            self.do(f"store {type_of(part.dtype, accumulator.lanes)} {text}, ptr {slot}")

    def _accumulated(self, statement: Statement, variables: int, lanes: int) -> list[tuple[Store, int]]:
        """Return the stores that keep combining into one element, with the lanes of any loop around them."""
        if isinstance(statement, Loop):
            variables, lanes = variables | statement.variable.variables, max(lanes, statement.lanes)
            return [found for child in statement.body for found in self._accumulated(child, variables, lanes)]
        if (
            isinstance(statement, Store)
            and statement.combine not in (None, ABORT)
            and statement.guard is scalar.all_of()
        ):
            return (
                []
                if statement.offset.variables & variables or statement in self.accumulators
                else [(statement, lanes)]
            )
        return []

    def _repeated(self, loop: Loop | While) -> None:
        runs = self.runs
        self.runs *= -(-typical(loop.steps) // loop.lanes) if isinstance(loop, Loop) else _MANY_STEPS
        self.is_hot |= self.runs > 1
        if isinstance(loop, Loop):
            self._loop(loop)
        else:
            with self._swapping(loop.body) as start_step:
                self._while(loop, start_step)
        self.runs = runs

    def _loop(self, loop: Loop) -> None:
        if loop.is_block:
            begin, end = ("%begin", "%end") if loop.threaded else ("0", self.size(loop.steps))
            may_be_empty, cell = not at_most(1, loop.steps), self._progress_cell(loop)
            with (
                self.when(self.let(f"icmp slt i64 {begin}, {end}")) if may_be_empty else nullcontext(),
                self._swapping(loop.body) as start_step,
                self.counting(begin, end, 1) as counter,
            ):
                self.remember(loop.variable, Value(counter, INT64, 1, self.here()))
                self.statements(start_step())
                if cell and not loop.threaded:
                    self._report(cell, counter)
                if not at_most(loop.work, _MOST_UNPOLLED):
                    self._poll(counter, loop.work // loop.steps)
            if cell and loop.threaded:
                self.do(f"atomicrmw add ptr {cell}, i64 {self.let(f'sub i64 {end}, {begin}')} monotonic")
            return
        candidates = self._accumulated(loop, 0, 1)
        counts = count_accesses([loop]) if candidates else Counter()
        stores = [(store, lanes) for store, lanes in candidates if counts[store.tensor.storage] == 1]
        for store, inner_lanes in stores:
            assert store.combine
            lanes = self.vector.width if self.vector else inner_lanes
            start = neutral_element(store.combine, store.value.dtype)
            slots = [self.in_prologue(f"alloca {type_of(part.dtype, lanes)}") for part in components(start)]
            self.accumulators[store] = _Accumulator(slots, lanes, inner_lanes > 1)
            self._write(self.accumulators[store], start)
        self._steps(loop)
        for store, inner_lanes in stores:
            assert store.combine
            total = self._read(self.accumulators.pop(store), store.value.dtype)
            self._store_value(store, self.across_lanes(store.combine, total, inner_lanes))

    def _steps(self, loop: Loop) -> None:
        lanes, steps = loop.lanes, _steps_of(loop)
        if steps is index.index(lanes) and lanes > 1:
            with self.scope([], loop.writes, closed=False):
                return self._body(loop, index.index(0), False)
        whole = steps // lanes * lanes
        # Masks cost next to nothing with AVX-512, but not without it.
        always_masked = (
            whole is not steps and loop.length > _LONGEST_REPEATED and self.module.target.has("avx512f")
        )
        limit = self.value(steps if always_masked else whole).text
        total = self.value(steps).text
        self.here()
        begin, end = "0", limit
        if loop.threaded:
            begin, last = (self.let(f"mul i64 {bound}, {loop.grain * lanes}") for bound in ("%begin", "%end"))
            end = self.let(f"call i64 @llvm.smin(i64 {last}, i64 {limit})")
            total = self.let(f"call i64 @llvm.smin(i64 {last}, i64 {total})")

        def unless_empty(begin: str, end: str) -> AbstractContextManager[None]:
            if (
                loop.threaded
                or loop.limit
                or not (at_most(1, loop.steps) and (lanes == 1 or not is_symbolic(loop.steps)))
            ):
                return self.when(self.let(f"icmp slt i64 {begin}, {end}"))
            return self.scope([], loop.writes, closed=False)

        with unless_empty(begin, end), self.counting(begin, end, lanes, loop.writes, closed=False) as counter:
            first = loop.variable if lanes == 1 else variable(f"{loop.variable.attribute}_first", loop.steps)
            self.remember(first, Value(counter, INT64, 1, self.here()))
            self._body(loop, first, always_masked)
            # One symbolic pass over memory is over too soon to need a look.
            is_brief = is_symbolic(loop.work) and all(isinstance(child, Store) for child in loop.body)
            speedup = _TILE_SPEEDUP if any(isinstance(child, Tile) for child in loop.body) else 1
            if not is_brief and not at_most(loop.work, _MOST_UNPOLLED * speedup):
                self.here()
                work = loop.work // loop.steps * lanes // speedup
                self._poll(self.let(f"udiv i64 {counter}, {lanes}"), work)
        if whole is not steps and not always_masked:
            with unless_empty(limit, total):
                self._body(loop, whole, True)

    def _body(self, loop: Loop, first: Expr, masked: bool) -> None:
        if loop.lanes > 1:
            # The bounds of the variable deny what the mask tests, so it is built without folding.
            mask = node("lt", dtypes.BOOL, (loop.variable, _steps_of(loop))) if masked else scalar.all_of()
            self.vector = Lanes(loop.variable, loop.lanes, first, mask)
            self.remember(self.vector, Value("", None, 1, self.here()))
        for child in loop.body:
            self._statement(child)
        if loop.lanes > 1:
            self.vector = None

    def _report(self, cell: str, counter: str) -> None:
        self.here()
        self.do(f"store atomic i64 {self.let(f'add i64 {counter}, 1')}, ptr {cell} monotonic, align 8")

    def _poll(self, counter: str, work: int) -> None:
        period = larger(_WORK_BETWEEN_POLLS // larger(work, 1), 1)
        self.here()
        # The mask is one less than the greatest power of two that the period reaches.
        if is_symbolic(period):
            zeros = self.let(f"call i64 @llvm.ctlz(i64 {self.size(period)}, i1 true)")
            mask = self.let(f"lshr i64 {2**63 - 1}, {zeros}")
        else:
            mask = str((1 << period.bit_length() - 1) - 1)
        is_due = self.let(f"icmp eq i64 {self.let(f'and i64 {counter}, {mask}')}, {mask}")
        with self.when(is_due, unlikely=True):
            self._check(self.let("call i32 @pullback_poll(ptr %context)"))

    def _while(self, loop: While, start_step: Callable[[], Sequence[Statement]]) -> None:
        name = self.fresh("while")
        flag = self.pointer(loop.flag.storage)
        counter = self.in_prologue("alloca i64")
        # Many short runs must add up to a poll, so the count carries on from one to the next. A function that
        # is called again and again cannot keep it, and starts at an arbitrary count instead.
        cell = self._progress_cell(loop)
        start = "0" if self.caller is None or cell else self.in_prologue("call i64 @llvm.readcyclecounter()")
        self.prologue.append(f"  store i64 {start}, ptr {counter}")
        self.do(f"br label %{name}")
        self.label(name)
        with self.when(self.let(f"icmp ne i8 {self.let(f'load i8, ptr {flag}')}, 0")):
            self.statements(start_step())
            self.here()
            steps = self.let(f"load i64, ptr {counter}")
            self.do(f"store i64 {self.let(f'add i64 {steps}, 1')}, ptr {counter}")
            if cell:
                self._report(cell, steps)
            self._poll(steps, 8 + sum(child.work for child in loop.body))
            self.do(f"br label %{name}")
            self.label(f"{name}.unreached")

    def _switch(self, switch: Switch) -> None:
        with self.scope([]):  # The selector may have been written since it was last read.
            selector = self.value(scalar.convert(switch.selector.load(index.index(0)), INT32)).text
        self.switch(selector, switch.branches, self.statements)

    def _tile(self, tile: Tile) -> None:
        dtype = tile.out.dtype
        lanes = self.module.target.machine.vector_bytes // dtype.itemsize
        ragged = tile.real and (
            tile.real[0] is not index.index(tile.rows),
            tile.real[1] is not index.index(tile.columns),
        )
        text = tile_function(dtype, tile.rows, tile.columns, lanes, len(tile.levels), ragged)
        sizes = [
            tile.out_row_stride,
            tile.left_row_stride,
            *[size for level in tile.levels for size in level],
            *(tile.real or ()),
        ]
        self._call_on_block(text, (tile.out, tile.left, tile.right), tile.offsets, sizes)

    def _call_on_block(
        self, text: str, tensors: Sequence[Tensor], offsets: Sequence[Expr], sizes: Sequence[Expr | int]
    ) -> None:
        operands = [
            f"ptr {self.address(x.storage, offset).text}" for x, offset in zip(tensors, offsets, strict=True)
        ]
        operands += [f"i64 {self.value(index.index(size)).text}" for size in sizes]
        self.here()
        label = f"block{zlib.crc32(text.encode()):x}_{len(text)}"
        name = self.module.functions.define("void", text, Effort.SHARED, label)
        self.do(f"call void {name}({', '.join(operands)})")
