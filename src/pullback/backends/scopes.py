"""The structure of one function: nested scopes, each of which remembers the values computed in it.

A scope's text joins its parent's only when it closes, so an instruction written to an outer scope lands in
front of the open loops. That is all there is to hoisting invariants.
"""

from collections.abc import Callable, Hashable, Iterator, Sequence
from contextlib import contextmanager
from typing import NamedTuple, TypeVar

from pullback.backends.text import Writer
from pullback.compiler.graph import Tensor
from pullback.core.dtypes import DType

Branch = TypeVar("Branch")


class Value(NamedTuple):
    """A register or a constant, and the depth of the scope that holds it."""

    text: str
    dtype: DType
    lanes: int
    depth: int


class Scope(NamedTuple):
    lines: list[str]
    keys: list[Hashable]
    # The storages that the scope writes, and the depth above which nothing leaves it.
    writes: frozenset[Tensor]
    floor: int


class ScopedWriter(Writer):
    """A writer that can add to any open scope."""

    def __init__(self) -> None:
        super().__init__()
        # Instructions that go before all others: stack slots and the function's arguments.
        self.prologue: list[str] = []
        self.scopes = [Scope(self.lines, [], frozenset(), 0)]
        self.known: dict[Hashable, Value] = {}

    def at(self, depth: int) -> int:
        """Write to the scope at `depth`, or to the outermost that work may leave for; return its depth."""
        depth = max(depth, self.scopes[-1].floor)
        self.lines = self.scopes[depth].lines
        return depth

    def here(self) -> int:
        """Write to the innermost scope, and return its depth."""
        return self.at(len(self.scopes) - 1)

    def remember(self, key: Hashable, value: Value) -> Value:
        """Keep a value until its scope closes."""
        self.known[key] = value
        self.scopes[value.depth].keys.append(key)
        return value

    def in_prologue(self, instruction: str) -> str:
        """Add an instruction to the start of the function, and return its result."""
        lines, self.lines = self.lines, self.prologue
        result = self.let(instruction)
        self.lines = lines
        return result

    @contextmanager
    def scope(
        self, head: list[str], writes: frozenset[Tensor] = frozenset(), closed: bool = True
    ) -> Iterator[None]:
        """Open a scope that starts with the lines `head`. Nothing is hoisted out of one that is `closed`."""
        scope = Scope(head, [], writes, len(self.scopes) if closed else self.scopes[-1].floor)
        self.scopes.append(scope)
        self.here()
        yield
        self.scopes.pop()
        for key in scope.keys:
            self.known.pop(key, None)
        self.here()
        self.lines.extend(scope.lines)

    @contextmanager
    def when(self, condition: str, unlikely: bool = False) -> Iterator[None]:
        """Open the scope that runs if `condition` holds."""
        name, weights = self.fresh("if"), ', !prof !{!"branch_weights", i32 1, i32 1000}' * unlikely
        with self.scope([f"  br i1 {condition}, label %{name}, label %{name}.end{weights}", f"{name}:"]):
            yield
            self.here()
            self.do(f"br label %{name}.end")
            self.label(f"{name}.end")

    def switch(self, selector: str, branches: Sequence[Branch], write: Callable[[Branch], None]) -> None:
        """Write the branches of which the `i32` selector numbers one, or else the last."""
        self.here()
        name, last = self.fresh("switch"), len(branches) - 1
        cases = " ".join(f"i32 {number}, label %{name}.{number}" for number in range(last))
        self.do(f"switch i32 {selector}, label %{name}.{last} [{cases}]")
        for number, branch in enumerate(branches):
            with self.scope([f"{name}.{number}:"]):
                write(branch)
                self.here()
                self.do(f"br label %{name}.end")
        self.label(f"{name}.end")

    @contextmanager
    def counting(
        self, begin: str, end: str, step: int, writes: frozenset[Tensor] = frozenset(), closed: bool = True
    ) -> Iterator[str]:
        """Open the body of a loop that takes at least one step, and give its counter."""
        name = self.fresh("loop")
        head = [f"  br label %{name}.start", f"{name}.start:", f"  br label %{name}", f"{name}:"]
        head.append(f"  %{name}.i = phi i64 [{begin}, %{name}.start], [%{name}.next, %{name}.latch]")
        with self.scope(head, writes, closed):
            yield f"%{name}.i"
            self.here()
            self.do(f"br label %{name}.latch")
            self.label(f"{name}.latch")
            self.do(f"%{name}.next = add nuw nsw i64 %{name}.i, {step}")
            goes_on = self.let(f"icmp slt i64 %{name}.next, {end}")
            self.do(f"br i1 {goes_on}, label %{name}, label %{name}.end")
            self.label(f"{name}.end")

    @contextmanager
    def only_to(self, depth: int) -> Iterator[None]:
        """Set the scopes below `depth` aside, so that a branch can be written in front of them."""
        inner, self.scopes[depth + 1 :] = self.scopes[depth + 1 :], []
        self.here()
        yield
        self.scopes.extend(inner)
