"""From a graph of the loop IR to a function that Python can call."""

import pickle
from collections.abc import Callable, Mapping
from weakref import WeakValueDictionary

import numpy as np

from pullback.backends.cache import cached, key_of
from pullback.backends.cpu.boundary import Interface, Needs, make_builtin
from pullback.backends.cpu.crews import crews
from pullback.backends.cpu.emitter import write_program
from pullback.backends.cpu.frames import Module
from pullback.backends.cpu.native import Library, Processor
from pullback.backends.cpu.schedule import schedule
from pullback.backends.cpu.services import services
from pullback.compiler.graph import Graph
from pullback.compiler.memory import place, plan_memory
from pullback.compiler.passes import optimise, reached
from pullback.compiler.printing import graph_text, show, stages_to_show
from pullback.compiler.statements import Program
from pullback.core.config import settings
from pullback.core.dimensions import at_most, evaluate
from pullback.core.values import Array

Native = Callable[..., tuple[Array, ...] | None]

# Releasing and retaking the interpreter's lock costs as much as this much work, and more if it is contended.
_SMALLEST_UNLOCKED = 50_000


class Loaded(Library):
    """An entry of the cache, linked to the runtime and to these library functions."""

    def __init__(self, entry: bytes, symbols: dict[str, int]) -> None:
        self.needs, self._demands, self._sizes, codes = pickle.loads(entry)
        symbols = symbols | (services().addresses if self.needs.uses_services else {})
        symbols |= crews().addresses if self.needs.devices > 1 else {}
        super().__init__(codes, symbols, ["program"])

    def builtin(self, interface: Interface, values: Mapping[str, int] | None = None) -> Native:
        """Return the function that runs the program, for these values of its symbols if it has any."""
        if values is None:
            return make_builtin(self, self.needs, interface)
        needs, values = self.needs, dict(values)
        for area, demands in self._demands.items():
            offsets, size = place(
                {name: x._replace(size=evaluate(x.size, values)) for name, x in demands.items()}
            )
            needs, values = needs._replace(**{area: size or getattr(needs, area)}), values | offsets
        # Only an estimate of work can pass this limit in a program whose arrays fit in memory.
        table = np.array([min(evaluate(size, values), 2**62) for size in self._sizes], np.int64)
        return make_builtin(self, needs, interface._replace(constants=[*interface.constants, table]))


_loaded: WeakValueDictionary[str, Loaded] = WeakValueDictionary()


def compile_graph(graph: Graph, target: Processor) -> Loaded:
    """Return the machine code of a graph. Equal graphs share theirs, in memory and on disk."""
    text = graph_text(graph)
    show("graph", lambda: text)
    key = key_of(text, *target)
    is_watched = bool(stages_to_show()) or settings.enable_checks
    if is_watched or (loaded := _loaded.get(key)) is None:

        def make() -> bytes:
            return translate(reached("scheduled", schedule(optimise(graph), target.machine)), target)

        loaded = _loaded[key] = Loaded(make() if is_watched else cached(key, make), graph.symbols)
    return loaded


def translate(program: Program, target: Processor) -> bytes:
    """Return the needs and the object code of a scheduled program, as an entry of the cache."""
    plan = plan_memory(program)
    module = Module(program, plan, target)
    functions = write_program(module)
    show("llvm", functions.text)
    uses_services = any(name.startswith("pullback_") for name in functions.references())
    is_brief = at_most(sum(statement.work for statement in program.body) + 1, _SMALLEST_UNLOCKED)
    sizes = plan.arena.size, plan.scratch.size, module.margin
    needs = Needs(*sizes, uses_services, uses_services or not is_brief, module.devices)
    demands = {"arena_bytes": plan.arena.demands, "scratch_bytes": plan.scratch.demands}
    return pickle.dumps((needs, demands, list(module.sizes), functions.compile()))
