"""Runs a script, a module or a string as `python` would, with the `jax` alias installed."""

import builtins
import os
import pkgutil
import runpy
import sys
from importlib.machinery import BuiltinImporter, SourceFileLoader
from types import TracebackType
from typing import Any, NoReturn

from pullback.compat.alias import install

USAGE = "usage: python [option ...] -m pullback (script.py | -m module | -c code | -) [argument ...]"


def main() -> None:
    """Run the program that `sys.argv` names."""
    mode, target, arguments = _parse(sys.argv[1:])
    install()
    try:
        _run(mode, target, arguments, _emptied_main())
    except SystemExit:
        raise
    except BaseException as error:
        # The interpreter still ends the process, so the exit status, Ctrl-C and `python -i` are its own.
        _report_without_launcher_frames(error.__traceback__)
        raise


def _parse(words: list[str]) -> tuple[str, str, list[str]]:
    """Return "-m", "-c" or "script", what to run, and the program's own arguments."""
    if not words:
        _refuse("name the program to run")
    first, *rest = words
    if first in ("-h", "--help"):
        print(f"{USAGE}\n\nRuns a Python program in which `import jax` gives pullback.")
        sys.exit(0)
    if first in ("-m", "-c"):
        if not rest:
            _refuse(f"{first} needs an argument")
        return first, rest[0], rest[1:]
    if first.startswith(("-m", "-c")):
        return first[:2], first[2:], rest
    if first.startswith("-") and first != "-":
        _refuse(f"unknown option {first}; Python's own options go before `-m pullback`")
    return "script", first, rest


def _refuse(reason: str) -> NoReturn:
    print(f"pullback: {reason}\n{USAGE}", file=sys.stderr)
    sys.exit(2)


def _emptied_main() -> dict[str, Any]:
    # The module is reused rather than replaced, because multiprocessing already holds it as __mp_main__.
    namespace = vars(sys.modules["__main__"])
    namespace.clear()
    namespace.update(dict.fromkeys(["__doc__", "__package__", "__spec__"]))
    namespace.update(__name__="__main__", __builtins__=builtins, __loader__=BuiltinImporter)
    return namespace


def _run(mode: str, target: str, arguments: list[str], namespace: dict[str, Any]) -> None:
    sys.argv[:] = [target if mode == "script" else mode, *arguments]
    # `python -m` calls this function itself; runpy's public ones undo their changes to sys afterwards.
    run_module = runpy._run_module_as_main  # type: ignore[attr-defined]
    if mode == "-m":
        _search_first(os.getcwd())
        run_module(target)
    elif mode == "-c":
        _search_first("")
        exec(compile(target, "<string>", "exec"), namespace)
    elif target == "-":
        _search_first("")
        namespace.update(__file__="<stdin>", __cached__=None)
        exec(compile(sys.stdin.buffer.read(), "<stdin>", "exec"), namespace)
    elif pkgutil.get_importer(path := os.path.join(os.getcwd(), target)) is not None:  # A folder or a zip.
        sys.path[: 0 if sys.flags.safe_path else 1] = [path]
        run_module("__main__", alter_argv=False)
    else:
        loader = SourceFileLoader("__main__", path)
        try:
            source = loader.get_data(path)
        except OSError as error:
            _refuse(f"can't open file {path!r}: {error.strerror}")
        _search_first(os.path.dirname(os.path.realpath(path)))
        namespace.update(__file__=path, __cached__=None, __loader__=loader)
        exec(compile(source, path, "exec"), namespace)


def _search_first(folder: str) -> None:
    if not sys.flags.safe_path:
        sys.path[0] = folder


def _report_without_launcher_frames(traceback: TracebackType | None) -> None:
    while traceback is not None and traceback.tb_frame.f_globals is globals():
        traceback = traceback.tb_next
    hook = sys.excepthook

    def report(cls: type[BaseException], error: BaseException, _: TracebackType | None) -> None:
        sys.excepthook, sys.last_traceback = hook, traceback
        hook(cls, error.with_traceback(traceback), traceback)

    sys.excepthook = report
