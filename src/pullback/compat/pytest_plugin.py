"""Loading this plugin installs the alias. `install()` has pytest load it, for the sake of xdist's workers."""

from pullback.compat.alias import install
from pullback.core.tracebacks import hide_from_pytest

install()
hide_from_pytest()
