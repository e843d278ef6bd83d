"""Events that libraries report (flax's checkpoints, orbax), and those who listen. pullback reports none."""

from collections.abc import Callable
from typing import Any

Listener = Callable[..., None]


def _channel() -> tuple[Listener, Callable[[Listener], None], Callable[[Listener], None]]:
    """Return the functions that report an event, add a listener and remove one."""
    listeners: list[Listener] = []

    def record(event: str, *values: Any, **labels: Any) -> None:
        for listener in listeners:
            listener(event, *values, **labels)

    return record, listeners.append, listeners.remove


record_event, register_event_listener, unregister_event_listener = _channel()
record_event_duration_secs, register_event_duration_secs_listener, unregister_event_duration_listener = (
    _channel()
)
record_scalar, register_scalar_listener, unregister_scalar_listener = _channel()
