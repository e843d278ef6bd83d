"""`debug.print`."""

import sys
from collections.abc import Mapping, Sequence
from functools import partial
from string import Formatter
from typing import Any

from pullback.transforms.callbacks import debug_callback


class _Rehearsal(Formatter):
    """Matches fields with arguments while tracing, so that a mistake is reported at the user's line."""

    def format_field(self, value: Any, format_spec: str) -> str:
        return ""

    def check_unused_args(self, used_args: Any, args: Sequence[Any], kwargs: Mapping[str, Any]) -> None:
        for kind, places in ("positional", range(len(args))), ("keyword", kwargs):
            if unused := [place for place in places if place not in used_args]:
                raise ValueError(
                    f"Unused {kind} arguments to `jax.debug.print`: {unused}. Give each a field in the "
                    "format. It must be a plain string: an f-string is filled in while tracing."
                )


def print(
    fmt: str | None = None,
    *args: Any,
    ordered: bool = False,
    partitioned: bool = False,
    skip_format_check: bool = False,
    **kwargs: Any,
) -> Any:
    """Print `fmt.format(*args, **kwargs)` each time the program gets here, in order.

    Without `fmt`, return this function with the options fixed.
    """
    if fmt is None:
        return partial(print, ordered=ordered, partitioned=partitioned, skip_format_check=skip_format_check)
    if not isinstance(fmt, str):
        raise TypeError(f'debug.print: the format {fmt!r} is no string. Write debug.print("{{}}", x).')
    if not skip_format_check:
        _Rehearsal().vformat(fmt, args, kwargs)

    def debug_print(args: Sequence[Any], kwargs: dict[str, Any]) -> None:
        sys.stdout.write(fmt.format(*args, **kwargs) + "\n")

    return debug_callback(debug_print, args, kwargs)
