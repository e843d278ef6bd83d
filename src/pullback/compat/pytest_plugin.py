"""Loading this plugin installs the alias. `install()` has pytest load it, for the sake of xdist's workers."""

from pullback.compat.alias import install

install()
