"""JAX's programming model on a native compiler written in Python."""

import importlib as _importlib
from typing import Any as _Any

import pullback.runtime.eager
from pullback import errors, lax, numpy, tree, tree_util
from pullback.compat.alias import install
from pullback.core.config import Option as _Option
from pullback.core.config import config
from pullback.core.devices import Device
from pullback.core.dtypes import float0
from pullback.core.meshes import get_abstract_mesh, get_mesh, make_mesh, set_mesh, use_abstract_mesh
from pullback.core.shardings import NamedSharding, Shard
from pullback.core.shardings import PartitionSpec as P
from pullback.core.tracebacks import hide_from_reports as _hide_from_reports
from pullback.core.types import ShapeDtypeStruct
from pullback.core.values import Array, typeof
from pullback.parallel.pmap import pmap
from pullback.parallel.shard_map import shard_map
from pullback.runtime.platforms import (
    default_backend,
    device_count,
    devices,
    local_device_count,
    local_devices,
    process_count,
    process_index,
)
from pullback.transforms.batching import vmap
from pullback.transforms.callbacks import pure_callback
from pullback.transforms.checkpointing import checkpoint, checkpoint_policies
from pullback.transforms.closures import closure_convert
from pullback.transforms.custom_jvp import custom_jvp
from pullback.transforms.custom_vjp import custom_gradient, custom_vjp
from pullback.transforms.derivatives import (
    grad,
    hessian,
    jacfwd,
    jacrev,
    jvp,
    linear_transpose,
    linearize,
    value_and_grad,
    vjp,
)
from pullback.transforms.jit import clear_caches, eval_shape, jit, make_jaxpr
from pullback.transforms.placement import (
    block_until_ready,
    device_get,
    device_put,
    effects_barrier,
    make_array_from_callback,
    make_array_from_process_local_data,
    make_array_from_single_device_arrays,
    reshard,
)
from pullback.transforms.polymorphism import shapecheck
from pullback.transforms.scopes import (
    checking,
    checking_leaks,
    disable_jit,
    ensure_compile_time_eval,
    named_call,
    named_scope,
    progress,
)

__version__ = "0.1.0"

_hide_from_reports()

jacobian, remat = jacrev, checkpoint
check_tracer_leaks = _Option(
    "check_tracer_leaks", "Whether a tracer that outlives its transformation raises."
)
debug_infs = _Option("debug_infs", "Whether an infinite result raises, and names the line that made it.")
debug_nans = _Option("debug_nans", "Whether a NaN in a result raises, and names the line that made it.")
debug_key_reuse = _Option(
    "debug_key_reuse", "Whether the reuse of random keys is checked. Only False is accepted."
)
default_device = _Option(
    "default_device", "The device on which compiled programs run, unless their arguments were placed."
)
default_matmul_precision = _Option(
    "default_matmul_precision",
    "The least precision of matrix products. All run at their dtype's full precision.",
)
enable_checks = _Option(
    "enable_checks", "Whether the compiler verifies its work after each pass. This is slow."
)
enable_custom_prng = _Option("enable_custom_prng", "Whether `random.PRNGKey` returns typed keys.")
enable_x64 = _Option("enable_x64", "Whether 64-bit dtypes are available, and the default.")
log_compiles = _Option("log_compiles", "Whether each compilation is logged.")
numpy_dtype_promotion = _Option(
    "numpy_dtype_promotion",
    'Whether operands of different dtypes are promoted ("standard") or refused ("strict").',
)
numpy_rank_promotion = _Option(
    "numpy_rank_promotion", 'What broadcasting operands of different ranks does: "allow", "warn" or "raise".'
)

_LOADED_ON_USE = """
    ad_checkpoint custom_batching custom_derivatives debug distributed dlpack experimental export extend
    flatten_util image interpreters nn ops random scipy sharding stages test_util
""".split()
_FUNCTIONS_LOADED_ON_USE = {"explain": "inspect.kernels", "latex": "inspect.latex"}


def __getattr__(name: str) -> _Any:
    if name in _FUNCTIONS_LOADED_ON_USE:
        return getattr(_importlib.import_module(f"{__name__}.{_FUNCTIONS_LOADED_ON_USE[name]}"), name)
    if name not in _LOADED_ON_USE:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return _importlib.import_module(f"{__name__}.{name}")
