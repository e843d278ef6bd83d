"""Looking at values while transformed or compiled code runs."""

from pullback.debug.debugger import breakpoint
from pullback.debug.printing import print
from pullback.transforms.callbacks import debug_callback as callback

__all__ = ["breakpoint", "callback", "print"]
