"""Spellings that JAX has removed or never had. They stay absent, with errors that say what to write."""

from types import ModuleType
from typing import Any


def _moved(old: str, new: str, names: str) -> dict[str, str]:
    return {f"{old}{name}": f"{new}{name}" for name in names.split()}


REPLACEMENTS = {
    **_moved("jax.tree_", "jax.tree.", "flatten leaves map structure transpose unflatten"),
    **_moved(
        "jax.core.",
        "jax.extend.core.",
        "ClosedJaxpr DebugInfo DropVar Effect Effects Jaxpr JaxprEqn Literal Primitive TraceTag Var "
        "check_jaxpr find_top_trace gensym get_opaque_trace_state jaxpr_as_fun mapped_aval new_jaxpr_eqn "
        "no_effects set_current_trace subjaxprs take_current_trace unmapped_aval valid_jaxtype",
    ),
    **_moved("jax.experimental.", "jax.example_libraries.", "optimizers stax"),
    **_moved("jax.experimental.", "jax.", "enable_x64"),
    **_moved("jax.ops.index_", "x.at[index].", "add max min"),
    "jax.ShapedArray": "jax.core.ShapedArray",
    "jax.abstract_arrays": "jax.core",
    "jax.clear_backends": "jax.clear_caches",
    "jax.config": "`from jax import config`",
    "jax.core.ConcreteArray": "jax.core.is_concrete",
    "jax.core.get_aval": "jax.typeof",
    "jax.core.raise_to_shaped": "jax.typeof",
    "jax.device_put_replicated": "jax.device_put",
    "jax.device_put_sharded": "jax.device_put",
    "jax.experimental.disable_x64": "jax.enable_x64(False)",
    "jax.experimental.host_callback": "jax.pure_callback, jax.experimental.io_callback or jax.debug.callback",
    "jax.experimental.maps": "jax.shard_map",
    "jax.lax.tie_in": "its second argument",
    "jax.lax.zeros_like_array": "jax.numpy.zeros_like",
    "jax.linear_util": "jax.extend.linear_util",
    "jax.nn.normalize": "jax.nn.standardize",
    "jax.numpy.DeviceArray": "jax.Array",
    "jax.numpy.NINF": "-jax.numpy.inf",
    "jax.numpy.alltrue": "jax.numpy.all",
    "jax.numpy.cumproduct": "jax.numpy.cumprod",
    "jax.numpy.in1d": "jax.numpy.isin",
    "jax.numpy.msort": "jax.numpy.sort(x, axis=0)",
    "jax.numpy.product": "jax.numpy.prod",
    "jax.numpy.round_": "jax.numpy.round",
    "jax.numpy.row_stack": "jax.numpy.vstack",
    "jax.numpy.sometrue": "jax.numpy.any",
    "jax.numpy.trapz": "jax.numpy.trapezoid",
    "jax.ops.index": "jax.numpy.index_exp",
    "jax.ops.index_mul": "x.at[index].multiply",
    "jax.ops.index_update": "x.at[index].set",
    "jax.partial": "functools.partial",
    "jax.random.KeyArray": "jax.Array",
    "jax.random.PRNGKeyArray": "jax.Array",
    "jax.random.shuffle": "jax.random.permutation(key, x, independent=True)",
    "jax.tree_multimap": "jax.tree.map",
    "jax.tree_util.tree_multimap": "jax.tree.map",
    "jax.treedef_is_leaf": "jax.tree_util.treedef_is_leaf",
    "jax.xla_computation": "jax.jit(f).lower(*args)",
}
# What users of NumPy reach for, and what draws random numbers without a global state.
_STATEFUL = {
    "jax.numpy.random": "jax.random, as in jax.random.normal(jax.random.key(0), shape)",
    "jax.random.rand": "jax.random.uniform(key, shape)",
    "jax.random.randn": "jax.random.normal(key, shape)",
    "jax.random.seed": "key = jax.random.key(seed), and pass a key to each draw",
}


def advice(name: str) -> str | None:
    """Say what replaces `name`, if JAX removed it or only NumPy has it."""
    if name in _STATEFUL:
        return f"Random numbers come from explicit keys. Use {_STATEFUL[name]}."
    return f"JAX removed it. Use {REPLACEMENTS[name]} instead." if name in REPLACEMENTS else None


def explain_on_access(name: str, module: ModuleType) -> None:
    """Have the module `name` give `advice` when it is asked for one of its removed attributes."""
    if not any(old.rpartition(".")[0] == name for old in REPLACEMENTS):
        return
    own = vars(module).get("__getattr__")

    def missing(attribute: str) -> Any:
        reason = advice(f"{name}.{attribute}")
        if own and not reason:
            return own(attribute)
        raise AttributeError(
            f"module {name!r} has no attribute {attribute!r}{f': {reason}' if reason else ''}"
        )

    vars(module)["__getattr__"] = missing
