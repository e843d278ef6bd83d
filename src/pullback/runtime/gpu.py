"""Jaxprs that are compiled for a GPU."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

import numpy as np
from numpy.typing import NDArray

from pullback.backends import cpu, cuda
from pullback.compiler import expression
from pullback.compiler.graph import Hosted, Tensor
from pullback.compiler.reduction import reduce_tensor
from pullback.core import dtypes
from pullback.core.jaxpr import Jaxpr, JaxprEqn
from pullback.core.tracing import Tracer
from pullback.core.types import ShapedArray, array_type
from pullback.core.values import Array
from pullback.runtime.lowering import Lowering
from pullback.runtime.translation import call_host, translation_of

# Going through the CPU at each call would hide a great cost. Callbacks and failed checks do go there.
_NEEDS = {"fft": "cuFFT", "sort": "a library for sorting", "top_k": "a library for sorting"}


class _GpuLowering(Lowering):
    """Refuses what a CPU leaves to its libraries."""

    def __init__(self) -> None:
        super().__init__(cuda.compilation.MACHINE)
        self._eqns: list[JaxprEqn] = []

    def _equation(self, eqn: JaxprEqn, operands: list[Tensor]) -> Sequence[Tensor]:
        self._eqns.append(eqn)
        if eqn.primitive.on_parts:
            raise self._unsupported("several GPUs")
        results = super()._equation(eqn, operands)
        self._eqns.pop()
        return results

    def _unsupported(self, need: str) -> Exception:
        eqn = self._eqns[-1]
        source = next((each.source_info for each in reversed(self._eqns) if each.source_info), None)
        operands = ", ".join(str(x.aval) for x in eqn.invars) + (f" at {source}" if source else "")
        return NotImplementedError(
            f"{eqn.primitive} of {operands} is not supported on the GPU, where it would need {need}. Call it "
            'outside jit, or run the function on the CPU with jax.jit(..., backend="cpu").'
        )

    def call_library(self, *args: Any, **kwargs: Any) -> list[Tensor]:
        raise self._unsupported("cuSOLVER")

    def call_host(self, function: Callable[..., None], *args: Any, **kwargs: Any) -> list[Tensor]:
        if need := _NEEDS.get(self._eqns[-1].primitive.name):
            raise self._unsupported(need)
        return super().call_host(function, *args, **kwargs)

    def abort_if(self, failed: Tensor) -> None:
        def abort(*_: Any) -> None:
            raise ArithmeticError

        has_failed = reduce_tensor(self, "or", failed, range(len(failed.shape)))
        self.choose(has_failed, [list, partial(self.call_host, abort, [], [], effectful=True)])


class GpuCode:
    """A jaxpr as PTX. Only `load` needs a GPU."""

    def __init__(self, jaxpr: Jaxpr) -> None:
        self._avals = jaxpr.in_avals
        with expression.session():
            graph, self._interface = translation_of(jaxpr, (), _GpuLowering())
            self.compiled, self._hosted = cuda.compilation.compile_graph(graph), graph.hosted

    def load(self) -> Callable[..., Sequence[Array] | None]:
        """Return the function that launches the program, or gives None for arguments of other types."""
        gpu, compiled, interface = cuda.driver.driver(), self.compiled, self._interface
        avals = self._avals
        kernels = cuda.driver.Kernels(compiled.ptx, compiled.kernels)
        symbols = {f"library_{name}": address for name, address in gpu.addresses(compiled.functions).items()}

        def report(name: str, status: Sequence[NDArray[Any]], _: object) -> None:
            gpu.check(name, int(status[0]))

        reports = [
            Hosted(partial(report, name), [((), dtypes.INT32)], 1, False) for name in compiled.functions
        ]
        launch = cpu.compilation.Loaded(compiled.host, symbols).builtin(
            cpu.boundary.Interface([None], [], [], [], partial(call_host, [*self._hosted, *reports]))
        )
        constants = [cuda.arrays.upload(Array(array_type(x.shape, x.dtype), x)) for x in interface.constants]
        handle = gpu.cublas[1] if any(name.startswith("cublas") for name in compiled.functions) else 0

        def run(*args: Any) -> Sequence[Array] | None:
            pairs = zip(args, avals, strict=True)
            if not all(
                isinstance(x, Array) and not isinstance(x, Tracer) and x.aval.matches(aval)
                for x, aval in pairs
            ):
                return None
            inputs = list(map(cuda.arrays.upload, args))
            results = list(map(partial(_result, inputs), interface.results, interface.forwarded))
            arena = cuda.driver.Buffer(compiled.arena_bytes)
            addresses = [x.buffer.address for x in (*inputs, *constants, *results)]
            gpu.enter()
            launch(
                np.array([*addresses, arena.address, int(gpu.stream), handle, *kernels.handles], np.uint64)
            )
            return results

        return run


def _result(inputs: Sequence[Any], aval: ShapedArray, source: int | None) -> Any:
    return cuda.arrays.DeviceArray(aval, None if source is None else inputs[source].buffer)
