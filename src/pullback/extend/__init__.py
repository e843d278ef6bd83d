"""The parts of the machinery that libraries build on."""

from pullback.extend import backend, core, linear_util, source_info_util

__all__ = ["backend", "core", "linear_util", "source_info_util"]
