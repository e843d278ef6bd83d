"""`debug.breakpoint`: a prompt that shows the tracing frames with the values that they have at run time."""

import cmd
import linecache
import sys
import traceback
from collections.abc import Callable, Sequence
from typing import IO, Any, NamedTuple

from pullback import lax
from pullback.core.pytree import tree_flatten, tree_leaves, tree_map
from pullback.core.source import is_users_file
from pullback.core.tracing import Tracer
from pullback.core.values import typeof
from pullback.transforms.callbacks import debug_callback, pure_callback

# How many lines `list` shows on each side of the current one.
_CONTEXT = 5


class _Frame(NamedTuple):
    filename: str
    line: int
    function: str
    globals: dict[str, Any]
    locals: dict[str, Any]

    def __str__(self) -> str:
        text = linecache.getline(self.filename, self.line).strip()
        return f'  File "{self.filename}", line {self.line}, in {self.function}\n    {text}'


class _Prompt(cmd.Cmd):
    """The frames are a record, the innermost first: they can be inspected, but not stepped through."""

    prompt, intro = "(jdb) ", "Entering jdb:"

    def __init__(self, frames: Sequence[_Frame], stdin: IO[str] | None, stdout: IO[str] | None) -> None:
        super().__init__(stdin=stdin, stdout=stdout)
        self.frames, self.depth, self.use_rawinput = frames, 0, stdin is None

    def say(self, text: object) -> None:
        print(text, file=self.stdout)

    def do_p(self, expression: str) -> None:
        """Print the value of an expression in the current frame."""
        frame = self.frames[self.depth]
        try:
            self.say(repr(eval(expression, frame.globals | frame.locals)))
        except Exception as error:
            self.say(traceback.format_exception_only(error)[-1].rstrip())

    def do_up(self, _: str) -> None:
        """Go to the caller's frame."""
        self.depth = min(self.depth + 1, len(self.frames) - 1)
        self.say(self.frames[self.depth])

    def do_down(self, _: str) -> None:
        """Go back towards the breakpoint."""
        self.depth = max(self.depth - 1, 0)
        self.say(self.frames[self.depth])

    def do_where(self, _: str) -> None:
        """Print the stack."""
        self.say("\n".join(["Traceback:", *map(str, reversed(self.frames))]))

    def do_list(self, _: str) -> None:
        """Print the source around the current line."""
        frame = self.frames[self.depth]
        for number in range(frame.line - _CONTEXT, frame.line + _CONTEXT + 1):
            if text := linecache.getline(frame.filename, number):
                self.say(("->  " if number == frame.line else "    ") + text.rstrip())

    def do_continue(self, _: str) -> bool:
        """Let the program go on."""
        return True

    def do_quit(self, _: str) -> None:
        """End the program."""
        sys.exit(0)

    default = do_pp = do_p  # type: ignore[assignment]
    do_u, do_d, do_l, do_q = do_up, do_down, do_list, do_quit
    do_w = do_bt = do_where
    do_c = do_cont = do_EOF = do_continue


def _is_live(leaf: Any) -> bool:
    return isinstance(leaf, Tracer) and not leaf._trace.finished


def _tracers_in(value: Any) -> list[Any]:
    try:
        return list(filter(_is_live, tree_leaves(value)))
    except Exception:  # A local may be a half-built pytree, such as `self` in an initialiser.
        return []


def _recorded(frames: list[_Frame]) -> tuple[list[Any], Callable[[Sequence[Any]], list[_Frame]]]:
    """Return the tracers among the locals, and the function that puts their values in their places."""
    tracers, templates = [], {}
    for depth, frame in enumerate(frames):
        for name, value in frame.locals.items():
            if found := _tracers_in(value):
                tracers += found
                leaves, treedef = tree_flatten(value)
                templates[depth, name] = treedef, [(_is_live(leaf), leaf) for leaf in leaves]

    def restore(values: Sequence[Any]) -> list[_Frame]:
        given, restored = iter(values), [frame._replace(locals=dict(frame.locals)) for frame in frames]
        for (depth, name), (treedef, leaves) in templates.items():
            filled = [next(given) if is_traced else leaf for is_traced, leaf in leaves]
            restored[depth].locals[name] = treedef.unflatten(filled)
        return restored

    return tracers, restore


def breakpoint(
    *,
    backend: str | None = None,
    filter_frames: bool = True,
    num_frames: int | None = None,
    ordered: bool = False,
    token: Any = None,
    stdin: IO[str] | None = None,
    stdout: IO[str] | None = None,
) -> Any:
    """Open a prompt each time the program gets here, on the innermost `num_frames` of the user's frames.

    With `token`, return that tree of arrays, and stop only if the program uses it.
    """
    if backend not in (None, "cli"):
        raise ValueError(f"debug.breakpoint: the backend {backend!r} is not supported. Use 'cli'.")
    if num_frames is not None and num_frames < 1:
        raise ValueError(f"debug.breakpoint: num_frames is {num_frames}. Give at least 1, or None for all.")
    frames = [
        _Frame(frame.f_code.co_filename, line, frame.f_code.co_name, frame.f_globals, dict(frame.f_locals))
        for frame, line in traceback.walk_stack(sys._getframe(1))
        if not filter_frames or is_users_file(frame.f_code.co_filename)
    ]
    tracers, restore = _recorded(frames[:num_frames])

    def stop(*values: Any) -> bool:
        _Prompt(restore(values), stdin, stdout).cmdloop()
        return True

    if token is None:
        return debug_callback(stop, *tracers)
    resumed = pure_callback(stop, typeof(True), *lax.stop_gradient(tracers), vmap_method="sequential")
    return tree_map(lambda x: lax.select(resumed, x, lax.full_like(x, 0)), token)
