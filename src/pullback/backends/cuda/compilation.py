"""From a graph of the loop IR to PTX, and to the native code that launches it."""

import pickle
from typing import NamedTuple

from pullback.backends.cache import cached, key_of
from pullback.backends.cpu import compilation, native
from pullback.backends.cuda.emitter import Module
from pullback.backends.cuda.host import Host
from pullback.backends.cuda.kernels import Launch
from pullback.backends.cuda.schedule import schedule
from pullback.compiler.builder import Machine
from pullback.compiler.graph import Graph
from pullback.compiler.passes import optimise
from pullback.compiler.printing import graph_text, hidden, program_text, show, stages_to_show
from pullback.compiler.statements import descendants
from pullback.core.config import settings

MACHINE = Machine(64, 32, is_gpu=True)
# The driver compiles PTX for any later GPU. CUDA 13 supports none older than this.
_ARCHITECTURE = "sm_75"


class Compiled(NamedTuple):
    """A program for any GPU. `host` is an entry of the cache for the CPU, which calls `functions`."""

    ptx: str
    kernels: int
    arena_bytes: int
    functions: list[str]
    host: bytes


def compile_graph(graph: Graph) -> Compiled:
    """Return the code of a graph. It needs no GPU."""
    text = graph_text(graph)
    show("graph", lambda: text)
    if stages_to_show() or settings.enable_checks:
        return _translate(graph)
    key = key_of(text, "cuda", *native.processor())
    return Compiled(*pickle.loads(cached(key, lambda: pickle.dumps(tuple(_translate(graph))))))


def _translate(graph: Graph) -> Compiled:
    program, module = schedule(optimise(graph, reshapes=False)), Module()
    show("scheduled", lambda: program_text(program))
    launches = [each for each in descendants(program.body) if isinstance(each, Launch)]
    host = Host(program, {launch: module.kernel(launch) for launch in launches}, len(graph.hosted))
    show("llvm", module.text)
    ptx = _ptx(module.text())
    show("assembly", lambda: ptx)
    with hidden():
        entry = compilation.translate(host.program, native.processor())
    return Compiled(ptx, len(module.kernels), host.arena_bytes, host.functions, entry)


def _ptx(text: str) -> str:
    def translate() -> str:
        llvm = native.load_llvm()
        llvm.initialize_all_targets()
        llvm.initialize_all_asmprinters()
        target = llvm.Target.from_triple("nvptx64-nvidia-cuda")
        machine = target.create_target_machine(_ARCHITECTURE, "+ptx70", opt=2)
        with machine, native.optimised(text, machine, verifies=True, level=2) as module:
            return str(machine.emit_assembly(module))

    return str(native.side_by_side([translate])[0])
