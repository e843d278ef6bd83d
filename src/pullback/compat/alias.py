"""The import hook behind `pullback.install()`, which makes `import jax` give pullback.

`jax.X` is the very module `pullback.compat.jax.X` where that exists, and otherwise the public `pullback.X`.
Only `jax` itself is a module of its own, since it reports JAX's version and hides our internal packages.
"""

import importlib
import importlib.util
import os
import sys
from collections.abc import Iterator
from importlib.machinery import ModuleSpec
from types import ModuleType
from typing import Any

from pullback.compat import removed
from pullback.compat.jax import version
from pullback.core.values import Value

_INTERNAL = {"backends", "compat", "compiler", "core", "parallel", "primitives", "runtime", "transforms"}
_ONLY_UNDER_ALIAS = "pullback.compat.jax"
_PACKAGE_FOLDER = os.path.dirname(os.path.dirname(__file__))


def install() -> None:
    """Make `import jax` give pullback, here and in processes that `multiprocessing` or pytest-xdist starts.

    Call it before anything imports JAX. Calling it again does nothing.
    """
    if _FINDER in sys.meta_path:
        return
    if sys.modules.get("jax") is not None:
        raise RuntimeError(
            "pullback.install(): JAX is already imported, and the modules that use it cannot be redirected.\n"
            "Restart Python (or the notebook's kernel) and call pullback.install() before anything imports "
            "jax, or run the program with `python -m pullback`."
        )
    sys.meta_path.insert(0, _FINDER)
    _move_into_jax(Value)
    _extend_to_child_processes()


class _Finder:
    """Answers for `jax` and everything in it, and keeps an installed `jaxlib` from loading."""

    def find_spec(self, name: str, path: object = None, target: object = None) -> ModuleSpec | None:
        package, _, inner = name.partition(".")
        if package not in ("jax", "jaxlib"):
            return None
        if name == "jax":
            origin = os.path.join(_PACKAGE_FOLDER, "__init__.py")
            spec = ModuleSpec(name, _TopLevelLoader(), origin=origin, is_package=True)  # type: ignore[arg-type]
            spec.has_location = True
            return spec
        if package == "jax" and (real := _provider(inner)):
            return ModuleSpec(name, _SameModuleLoader(), origin=real.origin, loader_state=real.name)  # type: ignore[arg-type]
        # Libraries probe for optional modules with importlib.util.find_spec, which must answer, not raise.
        if sys._getframe(2).f_globals["__name__"] == "importlib.util":
            return None
        reason = removed.advice(name) or "this program runs on pullback, which does not provide it"
        raise ModuleNotFoundError(f"No module named {name!r}: {reason}", name=name)

    def find_distributions(self, context: Any = None) -> list[Any]:
        """Answer `importlib.metadata.version("jax")`, without joining the list of installed packages."""
        if getattr(context, "name", None) != "jax":
            return []
        from importlib.metadata import Distribution  # Slow to import, and few programs come here.

        class JaxDistribution(Distribution):
            def read_text(self, filename: str) -> str | None:
                headers = f"Metadata-Version: 2.1\nName: jax\nVersion: {version.__version__}\n"
                return headers if filename == "METADATA" else None

            def locate_file(self, path: Any) -> Any:
                return os.path.join(os.path.dirname(_PACKAGE_FOLDER), path)

        return [JaxDistribution()]


_FINDER = _Finder()


def _provider(inner: str) -> ModuleSpec | None:
    """Find the module that stands for `jax.<inner>`."""
    is_public = inner.partition(".")[0] not in _INTERNAL and not inner.startswith("_")
    for package in [_ONLY_UNDER_ALIAS, "pullback"] if is_public else [_ONLY_UNDER_ALIAS]:
        name = f"{package}.{inner}"
        try:
            if spec := importlib.util.find_spec(name):
                return spec
        except ModuleNotFoundError as error:
            if not f"{name}.".startswith(f"{error.name}."):  # Not a missing parent, but a fault in one.
                raise
    return None


class _SameModuleLoader:
    """Gives an existing module a second name, so that its classes and its state exist once."""

    def create_module(self, spec: ModuleSpec) -> None:
        return None

    def exec_module(self, placeholder: Any) -> None:
        # Returning the module from create_module instead would let the importer overwrite its __spec__.
        name = placeholder.__name__
        sys.modules[name] = importlib.import_module(placeholder.__spec__.loader_state)
        removed.explain_on_access(name, sys.modules[name])


class _TopLevelLoader:
    """Fills the module `jax`."""

    def create_module(self, spec: ModuleSpec) -> None:
        return None

    def exec_module(self, jax: ModuleType) -> None:
        vars(jax).update(
            _top_level_names(),
            __doc__="JAX's interface, provided by pullback.",
            __version__=version.__version__,
            __version_info__=version.__version_info__,
            __getattr__=_submodule,
        )


def _top_level_names() -> Iterator[tuple[str, Any]]:
    for package in ("pullback", _ONLY_UNDER_ALIAS):
        for name, value in vars(sys.modules[package]).items():
            if not name.startswith("_") and not isinstance(value, ModuleType):
                yield name, value


def _submodule(name: str) -> Any:
    """Import `jax.<name>` when it is first used as an attribute."""
    if name in sys.modules["pullback"]._FUNCTIONS_LOADED_ON_USE:
        return getattr(sys.modules["pullback"], name)
    if not name.isidentifier() or name.startswith("__") or _provider(name) is None:
        reason = removed.advice(f"jax.{name}") or "pullback does not provide it"
        raise AttributeError(f"module 'jax' has no attribute {name!r}: {reason}")
    return importlib.import_module(f"jax.{name}")


def _move_into_jax(cls: type[Value]) -> None:
    """Rename the module of `cls` and its subclasses: libraries choose a backend by its first component."""
    home = cls.__module__
    if home.startswith("pullback."):
        # The class has to be reachable under its new name, or it could no longer be pickled.
        if vars(sys.modules["pullback"]).get(cls.__qualname__) is cls:
            cls.__module__ = "jax"
        else:
            cls.__module__ = f"jax._{home}"
            sys.modules[cls.__module__] = sys.modules[home]
    for subclass in cls.__subclasses__():
        _move_into_jax(subclass)


# The child has not yet been given its parent's sys.path, which may be the only way to find this package.
_LAUNCH_CHILD = """\
import sys
sys.path.append(sys.argv.pop(1))
from pullback.compat.launcher import main
sys.path.pop()
main()"""
_PYTEST_OPTION = "-p pullback.compat.pytest_plugin"


def _extend_to_child_processes() -> None:
    """Start the interpreters of "spawn" and "forkserver" through the launcher.

    Both run `python <flags> -c <code>`, and may import the user's modules before any hook of theirs runs.
    """
    util: Any = importlib.import_module(
        "multiprocessing.util"
    )  # Slow to import, and needed only under the alias.
    flags = util._args_from_interpreter_flags
    launcher = ["-c", _LAUNCH_CHILD, os.path.dirname(_PACKAGE_FOLDER)]
    util._args_from_interpreter_flags = lambda: [*flags(), *launcher]
    # The workers of pytest-xdist are started another way, and load this before any test or other plugin.
    options = os.environ.get("PYTEST_ADDOPTS", "")
    if _PYTEST_OPTION not in options:
        os.environ["PYTEST_ADDOPTS"] = f"{_PYTEST_OPTION} {options}".rstrip()
