"""JAX's programming model on a native compiler written in Python."""

import pullback.runtime.eager
from pullback import (
    ad_checkpoint,
    custom_batching,
    custom_derivatives,
    debug,
    dlpack,
    errors,
    flatten_util,
    lax,
    nn,
    numpy,
    ops,
    random,
    sharding,
    stages,
    tree,
    tree_util,
)
from pullback.compat.alias import install
from pullback.core.config import Option as _Option
from pullback.core.config import config
from pullback.core.devices import (
    Device,
    default_backend,
    device_count,
    devices,
    local_device_count,
    local_devices,
    process_count,
    process_index,
)
from pullback.core.dtypes import float0
from pullback.core.meshes import get_abstract_mesh, get_mesh, make_mesh, set_mesh, use_abstract_mesh
from pullback.core.shardings import NamedSharding, Shard
from pullback.core.shardings import PartitionSpec as P
from pullback.core.types import ShapeDtypeStruct
from pullback.core.values import Array, typeof
from pullback.parallel.pmap import pmap
from pullback.parallel.shard_map import shard_map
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
from pullback.transforms.placement import block_until_ready, device_get, device_put, effects_barrier, reshard
from pullback.transforms.scopes import (
    checking_leaks,
    disable_jit,
    ensure_compile_time_eval,
    named_call,
    named_scope,
)

__version__ = "0.1.0"

jacobian, remat = jacrev, checkpoint
check_tracer_leaks = _Option("check_tracer_leaks")
debug_key_reuse = _Option("debug_key_reuse")
default_device = _Option("default_device")
default_matmul_precision = _Option("default_matmul_precision")
enable_checks = _Option("enable_checks")
enable_custom_prng = _Option("enable_custom_prng")
enable_x64 = _Option("enable_x64")
log_compiles = _Option("log_compiles")
numpy_dtype_promotion = _Option("numpy_dtype_promotion")
numpy_rank_promotion = _Option("numpy_rank_promotion")
