"""Finds the line of the user's program that an operation came from."""

import linecache
import os
import sys
import warnings
from functools import lru_cache
from types import CodeType, FrameType
from typing import NamedTuple

PACKAGE_FOLDER = os.path.dirname(os.path.dirname(__file__)) + os.sep
_excluded_paths = [PACKAGE_FOLDER]


class Source(NamedTuple):
    """A place in a program. The line number is worked out only when someone asks."""

    code: CodeType
    offset: int
    # Whether the operation is part of the derivative of the one that stands there.
    is_derivative: bool = False

    def derivative(self) -> "Source":
        """Return the same place, marked as a derivative's."""
        return Source(self.code, self.offset, True)

    @property
    def line(self) -> int:
        spans = self.code.co_lines()
        lines = (line for start, stop, line in spans if start <= self.offset < stop and line)
        return next(lines, self.code.co_firstlineno)

    def __str__(self) -> str:
        return f"{self.code.co_filename}:{self.line} ({self.code.co_name})"

    def quoted(self) -> str:
        """Return the place followed by the text of its line."""
        text = linecache.getline(self.code.co_filename, self.line).strip()
        return f"{self}\n    {text}" if text else str(self)


@lru_cache(maxsize=4096)
def is_users_file(filename: str) -> bool:
    """Tell whether a file is outside pullback and the libraries that asked to be passed over."""
    return not filename.startswith(tuple(_excluded_paths))


def register_exclusion(path: str) -> None:
    """Treat the code under `path` as library code when looking for the user's line."""
    if path not in _excluded_paths:
        _excluded_paths.append(path)
    is_users_file.cache_clear()


def users_source(within: CodeType | None = None) -> Source | None:
    """Return the user's innermost running line, looking no further out than a call of `within`."""
    frame: FrameType | None = sys._getframe(1)
    while frame is not None and frame.f_code is not within:
        if is_users_file(frame.f_code.co_filename):
            return Source(frame.f_code, frame.f_lasti)
        frame = frame.f_back
    return None


def warn(message: str, category: type[Warning] = UserWarning) -> None:
    """Warn at the user's line. Python shows a warning once for each line, so ours would hide all but one."""
    frame, level = sys._getframe(), 1
    while frame.f_back is not None and not is_users_file(frame.f_code.co_filename):
        frame, level = frame.f_back, level + 1
    warnings.warn(message, category, stacklevel=level)
