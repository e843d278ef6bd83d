"""From a graph of the loop IR to a function that Python can call."""

import struct
from collections.abc import Callable
from weakref import WeakValueDictionary

from pullback.backends.cache import cached, key_of
from pullback.backends.cpu.boundary import Interface, Needs, make_builtin
from pullback.backends.cpu.emitter import Module
from pullback.backends.cpu.native import Library, Processor, object_code
from pullback.backends.cpu.schedule import schedule
from pullback.backends.cpu.services import services
from pullback.compiler.graph import Graph
from pullback.compiler.memory import plan_memory
from pullback.compiler.passes import optimise, reached
from pullback.compiler.printing import graph_text, show, stages_to_show
from pullback.core.config import settings
from pullback.core.values import Array

_NEEDS = struct.Struct("<qq??")
# Releasing and retaking the interpreter's lock costs as much as this much work, and more if it is contended.
_SMALLEST_UNLOCKED = 50_000


class _Loaded(Library):
    needs: Needs


_loaded: WeakValueDictionary[str, _Loaded] = WeakValueDictionary()


def compile_graph(
    graph: Graph, target: Processor, interface: Interface
) -> Callable[..., tuple[Array, ...] | None]:
    """Return the builtin that runs a graph. Equal graphs share their code, in memory and on disk."""
    text = graph_text(graph)
    show("graph", lambda: text)
    key = key_of(text, *target)
    is_watched = bool(stages_to_show()) or settings.enable_checks
    if is_watched or (loaded := _loaded.get(key)) is None:
        entry = _translate(graph, target) if is_watched else cached(key, lambda: _translate(graph, target))
        needs = Needs(*_NEEDS.unpack_from(entry))
        loaded = _loaded[key] = _Loaded(
            entry[_NEEDS.size :],
            graph.symbols | (services().addresses if needs.uses_services else {}),
            ["program"],
        )
        loaded.needs = needs
    return make_builtin(loaded, loaded.needs, interface)


def _translate(graph: Graph, target: Processor) -> bytes:
    program = reached("scheduled", schedule(optimise(graph), target.machine))
    plan = plan_memory(program)
    module = Module(program, plan, target)
    text = module.text()
    show("llvm", lambda: text)
    uses_services = any(name.startswith("pullback_") for name in module.declarations)
    releases_lock = uses_services or sum(statement.work for statement in program.body) >= _SMALLEST_UNLOCKED
    return _NEEDS.pack(plan.arena_bytes, plan.scratch_bytes, uses_services, releases_lock) + object_code(
        text, target, 2
    )
