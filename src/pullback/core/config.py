"""Settings, each with a process-wide value that a `with` block can override for one thread."""

import os
import sys
import threading
from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager
from itertools import takewhile
from typing import Any


class Settings(threading.local):
    """Class attributes are the process-wide values; instance attributes are one thread's overrides."""

    enable_x64: bool = False
    disable_jit: bool = False
    numpy_dtype_promotion: str = "standard"
    numpy_rank_promotion: str = "allow"
    default_matmul_precision: str | None = None
    default_device: Any = None
    default_prng_impl: str = "threefry2x32"
    threefry_partitionable: bool = True
    enable_custom_prng: bool = False
    check_tracer_leaks: bool = False
    enable_checks: bool = False
    debug_key_reuse: bool = False
    debug_nans: bool = False
    debug_infs: bool = False
    log_compiles: bool = False
    num_cpu_devices: int = -1
    # Changes nothing: it trades XLA's speed for its compile time.
    disable_most_optimizations: bool = False
    platforms: str | None = None
    platform_name: str = ""
    traceback_filtering: str = "auto"
    # The meshes of `set_mesh` and of `with mesh:`. They and what follows are no options of `config`.
    mesh: Any = None
    resource_mesh: Any = None
    # The kinds of fault that `checking` looks for, and whether it or a debugging option looks for any.
    checks: frozenset[str] = frozenset()
    is_checked: bool = False
    # Stands for the values of all settings that change what a function traces to.
    trace_key: object = None


settings = Settings()

PLATFORMS = ("cpu", "cuda", "gpu")
_NAMES = list(takewhile(lambda name: name != "mesh", Settings.__annotations__))
_CHOICES: dict[str, tuple[object, ...]] = {
    "numpy_dtype_promotion": ("standard", "strict"),
    "numpy_rank_promotion": ("allow", "warn", "raise"),
    "debug_key_reuse": (False,),
    "default_prng_impl": ("threefry2x32",),
    "platform_name": ("", *PLATFORMS),
    "traceback_filtering": ("auto", "off", "quiet_remove_frames", "remove_frames", "tracebackhide"),
}
_TRUTH = {
    **dict.fromkeys(["1", "true", "t", "yes", "y", "on"], True),
    **dict.fromkeys(["0", "false", "f", "no", "n", "off", ""], False),
}
_AFFECT_TRACING = (
    "enable_x64",
    "disable_jit",
    "numpy_dtype_promotion",
    "numpy_rank_promotion",
    "threefry_partitionable",
    "enable_custom_prng",
    "check_tracer_leaks",
    "debug_nans",
    "debug_infs",
    "checks",
    "default_device",
    "platforms",
    "platform_name",
    "mesh",
    "resource_mesh",
)
_trace_keys: dict[tuple[object, ...], object] = {}


def _derive(source: Any) -> None:
    source.trace_key = _trace_keys.setdefault(
        tuple(getattr(source, name) for name in _AFFECT_TRACING), object()
    )
    source.is_checked = bool(source.checks or source.debug_nans or source.debug_infs)


def _refresh_trace_keys() -> None:
    _derive(Settings)
    for name in ("trace_key", "is_checked"):
        vars(settings).pop(name, None)
    if any(name in vars(settings) for name in _AFFECT_TRACING):
        _derive(settings)


def changed_settings(old_key: object, new_key: object) -> list[tuple[str, Any, Any]]:
    """Return each setting in which two values of `trace_key` differ, with both its values."""
    values = {key: each for each, key in _trace_keys.items()}
    return [
        row for row in zip(_AFFECT_TRACING, values[old_key], values[new_key], strict=True) if row[1] != row[2]
    ]


def _checked(name: str, value: Any) -> Any:
    if name in _CHOICES and value not in _CHOICES[name]:
        raise ValueError(f"config: jax_{name} cannot be {value!r}. Choose one of {_CHOICES[name]}.")
    if name == "default_device" and getattr(value, "platform", value) not in (None, *PLATFORMS):
        raise ValueError(f"config: jax_default_device cannot be {value!r}. Take one from jax.devices().")
    if name == "platforms" and value and not set(value.split(",")) <= set(PLATFORMS):
        raise ValueError(f"config: jax_platforms cannot be {value!r}. List some of {PLATFORMS}, with commas.")
    if name == "num_cpu_devices":
        return int(value)
    return bool(value) if isinstance(getattr(Settings, name), bool) else value


def set_for_thread(name: str, value: Any) -> Any:
    """Give a setting another value in this thread, and return the one that it had."""
    before, vars(settings)[name] = getattr(settings, name), value
    _refresh_trace_keys()
    return before


@contextmanager
def override(name: str, value: Any) -> Iterator[None]:
    """Give a setting another value in this thread for the length of a `with` block."""
    overrides = vars(settings)
    before = {name: overrides[name]} if name in overrides else {}
    overrides[name] = _checked(name, value)
    _refresh_trace_keys()
    try:
        yield
    finally:
        del overrides[name]
        overrides.update(before)
        _refresh_trace_keys()


class Option:
    """One setting: read it with `.value`, or call it to override it in a `with` block."""

    def __init__(self, name: str, summary: str = "") -> None:
        self.name = name
        self.__doc__ = f"{summary}\n\n{Option.__doc__}".lstrip()

    @property
    def value(self) -> Any:
        return getattr(settings, self.name)

    def __call__(self, new_val: Any = True) -> AbstractContextManager[None]:
        return override(self.name, new_val)


class Config:
    """The settings under the names that JAX gives them, such as `jax_enable_x64`."""

    def update(self, name: str, val: Any) -> None:
        """Set an option for the whole process."""
        setting = self._setting(name)
        setattr(Settings, setting, _checked(setting, val))
        _refresh_trace_keys()

    def read(self, name: str) -> Any:
        """Return the value that an option has in this thread."""
        return getattr(settings, self._setting(name))

    __getattr__ = read

    def parse_flags_with_absl(self) -> None:
        """Set the options that the command line gives as `--jax_NAME=VALUE`, and remove those words."""
        for word in sys.argv[1:]:
            name, has_value, text = word.removeprefix("--").partition("=")
            if word.startswith("--jax_") and name in self.values:
                _update_from_text(name[4:], text if has_value else "true")
                sys.argv.remove(word)

    config_with_absl = parse_flags_with_absl

    @property
    def values(self) -> dict[str, Any]:
        return {f"jax_{name}": getattr(settings, name) for name in _NAMES}

    @property
    def x64_enabled(self) -> bool:
        return settings.enable_x64

    @staticmethod
    def _setting(name: str) -> str:
        if not name.startswith("jax_") or name[4:] not in _NAMES:
            known = ", ".join(f"jax_{name}" for name in _NAMES)
            raise AttributeError(f"Unrecognized config option: {name}. pullback has {known}.")
        return name[4:]


config = Config()


def _update_from_text(name: str, text: str) -> None:
    is_flag = isinstance(getattr(Settings, name), bool)
    if is_flag and text.lower() not in _TRUTH:
        raise ValueError(f"config: jax_{name} is on or off, and cannot be {text!r}. Write 1 or 0.")
    config.update(f"jax_{name}", _TRUTH[text.lower()] if is_flag else text)


def _read_environment() -> None:
    for name in _NAMES:
        if (text := os.environ.get(f"JAX_{name.upper()}")) is not None:
            _update_from_text(name, text)
    _refresh_trace_keys()


_read_environment()
