"""Checks what every pass must preserve. It runs after each of them when `jax_enable_checks` is set."""

from collections.abc import Sequence

from pullback.compiler.expression import INDEX
from pullback.compiler.graph import Tensor
from pullback.compiler.statements import Loop, Program, Statement, Store
from pullback.core import dtypes
from pullback.core.dimensions import typical


def verify(program: Program, stage: str) -> None:
    """Raise unless stores are well typed and in bounds, variables in scope, and nothing read unwritten."""

    def require(condition: bool, fault: str) -> None:
        if not condition:
            raise AssertionError(f"pullback's compiler has a fault: in the {stage} program, {fault}.")

    def visit(statements: Sequence[Statement], scope: int) -> None:
        for statement in statements:
            if isinstance(statement, Store):
                offset, guard = statement.offset, statement.guard
                require(statement.value.dtype is statement.tensor.dtype, "a store has the wrong dtype")
                require(
                    offset.dtype is INDEX and guard.dtype is dtypes.BOOL,
                    "an offset or a guard has the wrong dtype",
                )
                require(
                    not (offset.variables | guard.variables | statement.value.variables) & ~scope,
                    "a variable is out of scope",
                )
                require(all(part.op != "read" for part in statement.parts), "a read has not become a load")
                # Not all that is true of symbolic sizes can be shown, so those get a spot check.
                inside = typical(offset.low) >= 0 and typical(statement.tensor.size - offset.high) > 0
                require(
                    inside or guard.op != "constant" or not guard.attribute,
                    "an unguarded store may be out of bounds",
                )
            own = statement.variable.variables if isinstance(statement, Loop) else 0
            require(not own & scope, "two nested loops have one variable")
            visit(statement.children, scope | own)

    visit(program.body, 0)
    accesses = [access for statement in program.body for access in statement.accesses]
    inputs: set[Tensor] = {tensor.storage for tensor in program.inputs}
    written = {tensor.storage for tensor, _, is_write in accesses if is_write}
    require(not inputs & written, "an input is overwritten")
    needed = {
        tensor.storage
        for tensor in (*program.outputs, *[access.tensor for access in accesses])
        if tensor.size
    }
    require(needed <= inputs | written, "a tensor is read but never written")
