"""From a graph of the loop IR to a function that Python can call."""

import marshal
from collections.abc import Callable
from weakref import WeakValueDictionary

from pullback.backends.cache import cached, key_of
from pullback.backends.cpu.boundary import Interface, Needs, make_builtin
from pullback.backends.cpu.emitter import write_program
from pullback.backends.cpu.frames import Module
from pullback.backends.cpu.native import Library, Processor
from pullback.backends.cpu.schedule import schedule
from pullback.backends.cpu.services import services
from pullback.compiler.graph import Graph
from pullback.compiler.memory import plan_memory
from pullback.compiler.passes import optimise, reached
from pullback.compiler.printing import graph_text, show, stages_to_show
from pullback.compiler.statements import Program
from pullback.core.config import settings
from pullback.core.values import Array

# Releasing and retaking the interpreter's lock costs as much as this much work, and more if it is contended.
_SMALLEST_UNLOCKED = 50_000


class Loaded(Library):
    """An entry of the cache, linked to the runtime and to these library functions."""

    def __init__(self, entry: bytes, symbols: dict[str, int]) -> None:
        needs, codes = marshal.loads(entry)
        self.needs = Needs(*needs)
        super().__init__(
            codes, symbols | (services().addresses if self.needs.uses_services else {}), ["program"]
        )


_loaded: WeakValueDictionary[str, Loaded] = WeakValueDictionary()


def compile_graph(
    graph: Graph, target: Processor, interface: Interface
) -> Callable[..., tuple[Array, ...] | None]:
    """Return the builtin that runs a graph. Equal graphs share their code, in memory and on disk."""
    text = graph_text(graph)
    show("graph", lambda: text)
    key = key_of(text, *target)
    is_watched = bool(stages_to_show()) or settings.enable_checks
    if is_watched or (loaded := _loaded.get(key)) is None:

        def make() -> bytes:
            return translate(reached("scheduled", schedule(optimise(graph), target.machine)), target)

        loaded = _loaded[key] = Loaded(make() if is_watched else cached(key, make), graph.symbols)
    return make_builtin(loaded, loaded.needs, interface)


def translate(program: Program, target: Processor) -> bytes:
    """Return the needs and the object code of a scheduled program, as an entry of the cache."""
    plan = plan_memory(program)
    module = Module(program, plan, target)
    functions = write_program(module)
    show("llvm", functions.text)
    uses_services = any(name.startswith("pullback_") for name in functions.references())
    releases_lock = uses_services or sum(statement.work for statement in program.body) >= _SMALLEST_UNLOCKED
    return marshal.dumps(
        (
            (plan.arena_bytes, plan.scratch_bytes, module.margin, uses_services, releases_lock),
            functions.compile(),
        )
    )
