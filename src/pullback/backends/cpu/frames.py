"""How the functions of a program find their tensors and call each other.

Every function has one signature: a list of addresses, a range of work, the thread's scratch area and the
call's context. It returns a status. A kernel finds its tensors in the list, so that equal kernels compile
once.
"""

from __future__ import annotations

from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager

from pullback.backends.cpu.access import Accessor
from pullback.backends.cpu.mathematics import Definitions
from pullback.backends.cpu.native import Processor
from pullback.backends.cpu.services import PROGRESS_OFFSET
from pullback.backends.cpu.units import Effort, Functions
from pullback.backends.scopes import Value
from pullback.backends.text import memory_dtype, type_of
from pullback.compiler import index
from pullback.compiler.contracting import all_accesses, count_accesses
from pullback.compiler.expression import Expr
from pullback.compiler.graph import Tensor
from pullback.compiler.memory import ALIGNMENT, Plan, aligned
from pullback.compiler.statements import (
    Copy,
    Exchange,
    HostCall,
    Loop,
    Program,
    Statement,
    Swap,
    Switch,
    While,
    descendants,
    is_nest,
)
from pullback.core.dimensions import at_most
from pullback.core.dtypes import INT64

_PARAMETERS = "(ptr %arguments, i64 %begin, i64 %end, ptr %scratch, ptr %context)"
_WIDEST_MARGIN = 1 << 20
# A function holds about this many instructions at most.
LONGEST_FUNCTION = 4000
# Less work than this is over before a progress bar would show.
_LEAST_REPORTED_WORK = 1 << 23


def _long_loops(statements: Sequence[Statement]) -> Iterator[Statement]:
    """Yield the outermost of the user's loops that may take long."""
    for statement in statements:
        if isinstance(statement, Switch) or (isinstance(statement, Loop) and statement.together):
            yield from _long_loops(statement.children)
        elif isinstance(statement, Loop | While) and not is_nest(statement):
            is_open_ended = any(
                isinstance(each, While | HostCall | Exchange) for each in descendants([statement])
            )
            if is_open_ended or not at_most(statement.work, _LEAST_REPORTED_WORK):
                yield statement


class Module:
    """The functions of one program."""

    def __init__(self, program: Program, plan: Plan, target: Processor) -> None:
        self.program, self.plan, self.target = program, plan, target
        self.totals = all_accesses(program)
        self.supplied = {x.storage: at for at, x in enumerate([*program.inputs, *program.outputs])}
        # For each result that trades places with a carry, that carry.
        swaps = [each for each in descendants(program.body) if isinstance(each, Swap)]
        self.carries = {swap.source.storage: swap.target.storage for swap in swaps}
        self.functions = Functions()
        self.definitions = Definitions(self.functions, target)
        self.is_long = sum(statement.length for statement in program.body) > LONGEST_FUNCTION
        # The bytes before and after the arena and the scratch areas that loads may touch.
        self.margin = 0
        # The most devices that run at once.
        self.devices = 1
        # The loops that report their progress.
        self.reporting = set(_long_loops(program.body))
        # The place of each symbolic size in the program's last input, which holds their values.
        self.sizes: dict[int, int] = {}


class Frame(Accessor):
    """One function's access to tensors, and its calls of others."""

    def __init__(self, module: Module, body: Sequence[Statement], caller: Frame | None) -> None:
        super().__init__(module.definitions, module.program.private)
        self.runs = caller.runs if caller else 1
        self.module, self.caller = module, caller
        self.accesses: Counter[Tensor] = count_accesses(body)
        self.pointers: dict[Tensor, str] = {}
        # What the caller passes: storages, and the variables of its loops.
        self.captured: list[Tensor | Expr] = []
        self.may_fail = False
        # Whether the function has a loop, or is called from one.
        self.is_hot = self.runs > 1
        self.arena = ""
        # The storages that trade places in an enclosing loop. Only its function knows where they are.
        self.swapped: frozenset[Tensor] = caller.swapped if caller else frozenset()

    @property
    def effort(self) -> Effort:
        return Effort.FULL if self.is_hot else Effort.QUICK

    def text(self) -> str:
        body = [*self.prologue, *self.scopes[0].lines, "  ret i32 0"]
        return "\n".join([f"{_PARAMETERS} nounwind {{", *body, "}"])

    def _argument(self, position: int, kind: str) -> str:
        slot = self.in_prologue(f"getelementptr i64, ptr %arguments, i64 {position}")
        return self.in_prologue(f"load {kind}, ptr {slot}")

    def _captured(self, item: Tensor | Expr, kind: str) -> str:
        self.captured.append(item)
        return self._argument(len(self.captured) - 1, kind)

    def outer_variable(self, variable: Expr) -> Value:
        if self.caller is not None:
            return Value(self._captured(variable, "i64"), INT64, 1, 0)
        sizes, table = self.module.sizes, self.pointer(self.module.program.inputs[-1].storage)
        slot = self.in_prologue(
            f"getelementptr i64, ptr {table}, i64 {sizes.setdefault(variable.attribute, len(sizes))}"
        )
        return Value(self.in_prologue(f"load i64, ptr {slot}"), INT64, 1, 0)

    def size(self, size: int) -> str:
        """Return a size as an operand, which is there from the start of the function."""
        return self.value(index.index(size)).text

    def may_read_around(self, storage: Tensor, distance: int) -> bool:
        plan, partner = self.module.plan, self.module.carries.get(storage, storage)
        if distance > _WIDEST_MARGIN or not (
            partner in plan.arena.offsets or partner in plan.scratch.offsets
        ):
            return False
        self.module.margin = max(self.module.margin, aligned(distance))
        return True

    def is_exposed(self, storage: Tensor) -> bool:
        return storage not in self.module.plan.stack and not self.may_read_around(storage, 16)

    def pointer(self, storage: Tensor) -> str:
        if storage not in self.pointers:
            self.pointers[storage] = self._find(storage)
        return self.pointers[storage]

    def _find(self, storage: Tensor) -> str:
        module, plan = self.module, self.module.plan
        if storage in plan.scratch.offsets and storage not in self.swapped:
            return self.in_prologue(
                f"getelementptr i8, ptr %scratch, i64 {self.size(plan.scratch.offsets[storage])}"
            )
        if storage in plan.stack and self.accesses[storage] == module.totals[storage]:
            size, unit = storage.nbytes * self.private.get(storage, 1), memory_dtype(storage)
            alignment = min(ALIGNMENT, 1 << max(size - 1, 1).bit_length())
            return self.in_prologue(f"alloca [{size // unit.itemsize} x {type_of(unit)}], align {alignment}")
        if self.caller is not None:
            return self._captured(storage, "ptr")
        if storage in module.supplied:
            return self._argument(module.supplied[storage], "ptr")
        self.arena = self.arena or self._argument(
            len(module.program.inputs) + len(module.program.outputs), "ptr"
        )
        return self.in_prologue(
            f"getelementptr i8, ptr {self.arena}, i64 {self.size(plan.arena.offsets[storage])}"
        )

    def _check(self, status: str) -> None:
        """Leave the function if a status is a failure."""
        self.may_fail, name = True, self.fresh("failed")
        self.do(f"br i1 {self.let(f'icmp ne i32 {status}, 0')}, label %{name}, label %{name}.not")
        self.label(name)
        self.do(f"ret i32 {status}")
        self.label(f"{name}.not")

    def _announce(self, steps: int) -> None:
        """Tell a progress bar that a loop of so many steps starts, or that it has ended."""
        self.here()
        self._check(self.let(f"call i32 @pullback_announce(ptr %context, i64 {self.size(steps)})"))

    def _progress_cell(self, loop: Statement) -> str | None:
        """Return the address at which a loop counts its steps, if it does."""
        if loop not in self.module.reporting:
            return None
        self.here()
        return self.let(f"load ptr, ptr {self.let(f'getelementptr i8, ptr %context, i64 {PROGRESS_OFFSET}')}")

    def _list(self, items: Sequence[Tensor | Expr]) -> str:
        """Return the address of a list of these tensors' addresses and variables' values."""
        words = [
            f"ptr {self.pointer(x.storage)}" if isinstance(x, Tensor) else f"i64 {self.value(x).text}"
            for x in items
        ]
        self.here()
        slots = self.in_prologue(f"alloca [{len(words)} x i64]")
        for position, word in enumerate(words):
            self.do(f"store {word}, ptr {self.let(f'getelementptr i64, ptr {slots}, i64 {position}')}")
        return slots

    def _call(self, callee: Frame, parts: Expr | None = None, shared_if: Expr | None = None) -> None:
        """Call a function, or have the threads call it for each of `parts`, unless `shared_if` is false."""
        count, is_shared = (x and self.value(x).text for x in (parts, shared_if))
        name = self.module.functions.define("i32", callee.text(), callee.effort)
        arguments = self._list(callee.captured)
        alone = f"call i32 {name}(ptr {arguments}, i64 0, i64 {count or 0}, ptr %scratch, ptr %context)"
        job = f"ptr {name}, ptr {arguments}, i64 {count}"
        shared = f"call i32 @pullback_parallel(ptr %context, {job}, ptr %scratch)"
        status = self._either(is_shared, shared, alone) if is_shared else self.let(shared if parts else alone)
        if callee.may_fail:
            self._check(status)

    def _call_together(self, callee: Frame, devices: int) -> None:
        """Have each of so many threads call a function for its own number."""
        self.module.devices = max(self.module.devices, devices)
        name = self.module.functions.define("i32", callee.text(), callee.effort)
        job = f"ptr {name}, ptr {self._list(callee.captured)}, i64 {devices}"
        self._check(self.let(f"call i32 @pullback_together(ptr %context, {job}, ptr %scratch)"))

    def _either(self, test: str, *calls: str) -> str:
        """Return the status of the first call if `test` holds, and else of the second."""
        name, arms = self.fresh("either"), []
        self.do(f"br i1 {test}, label %{name}.0, label %{name}.1")
        for number, call in enumerate(calls):
            self.label(f"{name}.{number}")
            arms.append(f"[{self.let(call)}, %{name}.{number}]")
            self.do(f"br label %{name}")
        self.label(name)
        return self.let(f"phi i32 {', '.join(arms)}")

    @contextmanager
    def _swapping(self, body: Sequence[Statement]) -> Iterator[Callable[[], Sequence[Statement]]]:
        """Enclose a loop. Give the function that starts a step and returns its statements, less the swaps."""
        swaps = [statement for statement in body if isinstance(statement, Swap)]
        storages = [tensor.storage for swap in swaps for tensor in (swap.target, swap.source)]
        homes = dict(zip(storages, map(self.pointer, storages), strict=True))
        is_odd = self.in_prologue("alloca i1")
        self.do(f"store i1 false, ptr {is_odd}")

        def start_step() -> Sequence[Statement]:
            odd = self.let(f"load i1, ptr {is_odd}")
            self.do(f"store i1 {self.let(f'xor i1 {odd}, true')}, ptr {is_odd}")
            for at, storage in enumerate(storages):
                other, own = homes[storages[at ^ 1]], homes[storage]
                self.pointers[storage] = self.let(f"select i1 {odd}, ptr {other}, ptr {own}")
            return body[: len(body) - len(swaps)]

        outer, self.swapped = self.swapped, self.swapped.union(storages)
        yield start_step
        self.swapped = outer
        self.pointers.update(homes)
        if swaps:
            with self.when(self.let(f"load i1, ptr {is_odd}")):
                for swap in swaps:
                    self._copy(swap)

    def _copy(self, copy: Copy) -> None:
        target, source = self.pointer(copy.target.storage), self.pointer(copy.source.storage)
        size = self.size(copy.target.nbytes)
        self.do(f"call void @llvm.memcpy(ptr {target}, ptr {source}, i64 {size}, i1 false)")
