"""Reading and replacing the trace that this thread's operations go to."""

import weakref
from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager
from dataclasses import dataclass
from typing import Any

from pullback.core.tracing import Trace, ambient, ambient_set


def find_top_trace(values: Any = ()) -> Trace:
    """Return the current trace, which is the one that any values' operations go to."""
    return ambient.trace


def set_current_trace(trace: Trace) -> AbstractContextManager[None]:
    """Send the operations of a `with` block to `trace`."""
    return ambient_set(trace=trace)


def eval_context() -> AbstractContextManager[None]:
    """Run the operations of a `with` block at once, outside all transformations."""
    return set_current_trace(ambient.eager)


@contextmanager
def take_current_trace() -> Iterator[Trace]:
    """Give the current trace to a `with` block, which runs outside it until it sets a trace of its own."""
    trace = ambient.trace
    with eval_context():
        yield trace


@dataclass(frozen=True)
class OpaqueTraceState:
    """Equal to those that were taken under the same trace, which it does not keep alive."""

    _trace: weakref.ref[Trace]


def get_opaque_trace_state(convention: str | None = None) -> OpaqueTraceState:
    """Return a value by which to tell later whether the current trace is still the same."""
    return OpaqueTraceState(weakref.ref(ambient.trace))
