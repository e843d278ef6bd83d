"""Finds tracers that the user's program still holds when their transformation ends."""

import gc
import re
import sys
import traceback
from types import FrameType
from typing import Any

from pullback.core.source import is_users_file


def _is_module_namespace(holder: object) -> bool:
    name = holder.get("__name__") if type(holder) is dict else None
    return type(name) is str and getattr(sys.modules.get(name), "__dict__", None) is holder


def _users_variables(innermost: FrameType) -> dict[int, str]:
    """Return the names of the values in running frames, by identity. The collector cannot see those."""
    return {
        id(value): name
        for frame, _ in traceback.walk_stack(innermost)
        if is_users_file(frame.f_code.co_filename)
        for name, value in (*frame.f_globals.items(), *frame.f_locals.items())
    }


def _extended(holder: Any, held: object, path: str) -> str:
    """Return the path from `holder`, given the one from `held`."""
    if isinstance(holder, dict | list | tuple):
        for key, value in holder.items() if isinstance(holder, dict) else enumerate(holder):
            if value is held:
                return f"[{key!r}]{path}"
    for name, value in getattr(holder, "__dict__", {}).items():
        if value is held:
            return f".{name}{path}"
    if getattr(holder, "__dict__", None) is held:
        return re.sub(r"^\['(\w+)'\]", r".\1", path)
    return f" (through a {type(holder).__name__}){path}"


def path_to(targets: list[Any]) -> tuple[str, Any] | None:
    """Return how a variable of the user's leads to one of `targets`, and that one, or None if none does.

    Being alive proves nothing: an equation may hold a tracer in the closure of a rule that has yet to run.
    """
    variables = _users_variables(sys._getframe())
    # Everything is filed by identity, so that the search adds just two holders: `found` and `level`.
    found: dict[int, Any] = {id(target): target for target in targets}
    # Each step scans the whole heap, so one search serves all targets.
    paths, ends, level = dict.fromkeys(found, ""), {key: key for key in found}, list(targets)
    while level:
        for item in level:
            if id(item) in variables:
                return variables[id(item)] + paths[id(item)], found[ends[id(item)]]
        # Python 3.13 also finds the tuple of this call's arguments, which `paths` marks.
        holders = [x for x in gc.get_referrers(*level, paths) if type(x) is not tuple or x[-1] is not paths]
        frontier, ours = set(map(id, level)), (id(found), id(level), id(targets))
        level.clear()
        for holder in holders:
            if id(holder) in found or id(holder) in ours or type(holder).__name__ in ("JaxprEqn", "frame"):
                continue
            held = next((each for each in map(id, gc.get_referents(holder)) if each in frontier), None)
            if held is None:
                continue
            path = _extended(holder, found[held], paths[held])
            if not _is_module_namespace(holder):
                found[id(holder)], paths[id(holder)], ends[id(holder)] = holder, path, ends[held]
                level.append(holder)
            elif holder["__name__"].partition(".")[0] != "pullback":
                return f"vars({holder['__name__']}){path}", found[ends[held]]
        del holders
    return None
