"""`pullback.experimental`, joined by the modules that libraries only import."""

from pullback.compat.overlay import falling_back_on as _falling_back_on
from pullback.experimental import *

__getattr__ = _falling_back_on("pullback.experimental")
