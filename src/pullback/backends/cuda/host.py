"""The host's part of a scheduled program, as one for the CPU: loops, branches and calls of the driver.

That program's first input is a table: the addresses of the GPU program's inputs, outputs and arena, then
the stream and cuBLAS's handle, and then the kernels.
"""

from collections.abc import Mapping, Sequence
from dataclasses import replace

from pullback.backends.cuda.kernels import Launch
from pullback.backends.cuda.products import Gemm
from pullback.compiler import index, scalar
from pullback.compiler.expression import Expr, constant
from pullback.compiler.graph import Block, Tensor
from pullback.compiler.memory import Demand, lifetimes, place
from pullback.compiler.statements import (
    HostCall,
    NativeCall,
    Program,
    Statement,
    Store,
    Switch,
    While,
)
from pullback.core import dtypes
from pullback.core.dtypes import INT32, INT64

Operand = Expr | int | Tensor | tuple[Expr, ...]


class Host:
    """`functions` lists those of the driver and cuBLAS that `program` calls.

    When one fails, `program` calls the Python function `failure + its position` with the status.
    """

    def __init__(self, scheduled: Program, kernels: Mapping[Launch, int], failure: int) -> None:
        self.kernels, self.failure, self.functions = kernels, failure, list[str]()
        self.supplied = {x.storage: at for at, x in enumerate([*scheduled.inputs, *scheduled.outputs])}
        spans = {x: span for x, span in lifetimes(scheduled.body).items() if x not in self.supplied}
        self.offsets, self.arena_bytes = place(
            {x: Demand(span[0], span[1], x.nbytes) for x, span in spans.items()}
        )
        self.block, self.first = Block(None), len(scheduled.inputs) + len(scheduled.outputs)
        self.table = Tensor(self.block, (self.first + 3 + len(set(kernels.values())),), INT64)
        self.stream, self.status = self._entry(self.first + 1), Tensor(self.block, (), INT32)
        self.program = Program([self.table], [], self._statements(scheduled.body))

    def _entry(self, position: int) -> Expr:
        return self.table.load(index.index(position))

    def _address(self, tensor: Tensor) -> Expr:
        if (storage := tensor.storage) in self.supplied:
            return self._entry(self.supplied[storage])
        return self._entry(self.first) + self.offsets[storage]

    def _call(self, name: str, *operands: Operand) -> list[Statement]:
        self.functions += [name] * (name not in self.functions)
        words = tuple([constant(x, INT64) if isinstance(x, int) else x for x in operands])
        report = HostCall(self.failure + self.functions.index(name), (self.status,), ())
        return [NativeCall(f"library_{name}", words, self.status), Switch(self.status, [[], [report]])]

    def _moves(self, pairs: Sequence[tuple[Tensor, Tensor]], upward: bool) -> list[Statement]:
        """Copy between tensors on the device, the first of each pair, and on the host, and wait for that."""
        steps: list[Statement] = []
        for remote, own in [pair for pair in pairs if pair[0].size]:
            ends: tuple[Operand, ...] = (
                (self._address(remote), own) if upward else (own, self._address(remote))
            )
            steps += self._call(
                f"cuMemcpy{'HtoD' if upward else 'DtoH'}Async", *ends, own.nbytes, self.stream
            )
        return steps + self._call("cuStreamSynchronize", self.stream)

    def _statements(self, statements: Sequence[Statement]) -> list[Statement]:
        return [step for statement in statements for step in self._statement(statement)]

    def _statement(self, statement: Statement) -> list[Statement]:
        if isinstance(statement, Launch):
            kernel = self._entry(self.first + 3 + self.kernels[statement])
            values = tuple(
                self._address(x) if isinstance(x, Tensor) else scalar.convert(x, INT64)
                for x in statement.parameters
            )
            grid = statement.blocks, 1, 1, statement.threads, 1, 1
            return self._call("cuLaunchKernel", kernel, *grid, 0, self.stream, values, 0)
        if isinstance(statement, Gemm):
            return self._gemm(statement)
        if isinstance(statement, HostCall):
            inputs, outputs = (
                [(x, x.like(self.block)) for x in xs] for xs in (statement.inputs, statement.outputs)
            )
            call = replace(
                statement, inputs=tuple(x for _, x in inputs), outputs=tuple(x for _, x in outputs)
            )
            return [*self._moves(inputs, False), call, *self._moves(outputs, True)]
        if isinstance(statement, While | Switch):
            [(test, _, _)] = statement.own_accesses()
            fetch = self._moves([(test, own := test.like(self.block))], False)
            if isinstance(statement, Switch):
                return [*fetch, Switch(own, list(map(self._statements, statement.branches)))]
            return [
                *fetch,
                While(own, [*self._statements(statement.body), *self._moves([(test, own)], False)]),
            ]
        return [statement.with_bodies(self._statements)]

    def _gemm(self, gemm: Gemm) -> list[Statement]:
        dtype = gemm.out.dtype
        alpha, beta = factors = [Tensor(self.block, (), dtype) for _ in range(2)]
        stores = [Store(x, index.index(0), constant(x is alpha, dtype), scalar.all_of()) for x in factors]
        matrices: list[Operand] = []
        for tensor, start, _, leading in gemm.factors:
            matrices += [self._address(tensor) + scalar.convert(start * dtype.itemsize, INT64), leading]
        head: list[Operand] = [self._entry(self.first + 2), *[int(x[2]) for x in gemm.factors], *gemm.sizes]
        name = f"cublas{'S' if dtype is dtypes.FLOAT32 else 'D'}gemm_v2"
        return [
            *stores,
            *self._call(name, *head, alpha, *matrices, beta, self._address(gemm.out), gemm.sizes[0]),
        ]
