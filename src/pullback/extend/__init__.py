"""The parts of the machinery that libraries build on."""

from pullback.extend import core, linear_util, source_info_util

__all__ = ["core", "linear_util", "source_info_util"]
