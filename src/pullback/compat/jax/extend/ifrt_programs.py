"""orbax imports this name, and uses it only on Pathways clusters."""

from types import SimpleNamespace

from pullback.compat.unsupported import refusing

ifrt_programs = SimpleNamespace(
    make_plugin_program=refusing("IFRT programs", "Use orbax's default handlers.")
)
