"""Progress bars. The outermost long loops count their steps in a cell, which a thread reads now and then."""

import ctypes
import os
import sys
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager
from types import FrameType
from typing import Any

from tqdm.auto import tqdm

from pullback.backends.cpu.services import ENDED, PROGRESS_OFFSET, services
from pullback.core.source import is_users_file

_SECONDS_BETWEEN_LOOKS = 0.1


class _Loop:
    """A running loop. `total` is None if it is not known."""

    def __init__(self, total: int | None, caller: FrameType) -> None:
        self.total, self.caller, self.steps, self.started = total, caller, ctypes.c_int64(), time.time()
        self.bar: Any = None

    @property
    def name(self) -> str:
        """The user's line that made the call."""
        frame = self.caller
        while frame.f_back is not None and not is_users_file(frame.f_code.co_filename):
            frame = frame.f_back
        return f"{os.path.basename(frame.f_code.co_filename)}:{frame.f_lineno}"


class _Display:
    """The bars of one `with` block."""

    def __init__(self, delay: float, options: dict[str, Any]) -> None:
        self.delay, self.options = delay, options
        self.loop: _Loop | None = None
        self.lock, self.closed = threading.Lock(), threading.Event()
        self.failure: Exception | None = None

    def run(self) -> None:
        try:
            while not self.closed.wait(_SECONDS_BETWEEN_LOOKS):
                with self.lock:
                    self._show()
        except Exception as error:  # tqdm refused an option, which the user's thread should hear of.
            self.failure = error

    def _show(self) -> None:
        if (loop := self.loop) is not None and (
            loop.bar is not None or time.time() - loop.started >= self.delay
        ):
            if loop.bar is None:
                loop.bar = tqdm(**{"total": loop.total, "unit": " steps", "desc": loop.name} | self.options)
                loop.bar.start_t = loop.bar.last_print_t = loop.started
            loop.bar.update(loop.steps.value - loop.bar.n)

    def finish(self) -> None:
        with self.lock:
            if self.loop is not None and self.loop.bar is not None:
                self._show()
                self.loop.bar.close()
            self.loop = None


class _Local(threading.local):
    display: _Display | None = None


_local = _Local()


def _announce(context: int, total: int) -> None:
    """Native code calls this as a loop starts, and with `ENDED` after it."""
    if (display := _local.display) is None:
        return
    caller = outer = sys._getframe(1)
    # A loop that failed never announces its end. So one still runs only if this call came from inside it.
    while display.loop is not None and (outer := outer.f_back) is not None:  # type: ignore[assignment]
        if outer is display.loop.caller:
            return
    display.finish()
    if total != ENDED:
        loop = display.loop = _Loop(total if total >= 0 else None, caller)
        ctypes.c_uint64.from_address(context + PROGRESS_OFFSET).value = ctypes.addressof(loop.steps)


@contextmanager
def showing_progress(delay: float, options: dict[str, Any]) -> Iterator[None]:
    """Show a bar for each of this thread's outermost loops that lasts for `delay` seconds."""
    display, outer = _Display(delay, options), _local.display
    thread = threading.Thread(target=display.run, name="pullback.progress", daemon=True)
    thread.start()
    _local.display = display
    try:
        with services().watched_by(_announce):
            yield
    finally:
        _local.display = outer
        display.closed.set()
        thread.join()
        display.finish()
    if display.failure is not None:
        raise display.failure
