"""Calls from transformed and compiled code back into Python."""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from pullback.compiler.builder import Builder
from pullback.compiler.graph import Tensor
from pullback.core import dtypes
from pullback.core.config import override, settings
from pullback.core.errors import JaxRuntimeError
from pullback.core.lists import interleave, partition
from pullback.core.primitive import BatchAxis, Effect, Primitive, builtin
from pullback.core.pytree import tree_flatten
from pullback.core.types import ShapedArray, array_type
from pullback.core.values import Array, Value, is_array_like, zeros
from pullback.primitives.structure import batch_at
from pullback.transforms.arguments import Function, as_arrays, check_callable, name_of
from pullback.transforms.batching import Dims, batched_flags, to_front, unmapped_aval
from pullback.transforms.calls import Params
from pullback.transforms.control_flow import loops

_VMAP_METHODS = ("sequential", "sequential_unrolled", "expand_dims", "broadcast_all", "legacy_vectorized")


class CallbackEffect(Effect):
    """The effect of a callback. All happen in the order of the program."""


_CALLS_BACK = frozenset[Effect]({CallbackEffect()})


class FlatCallback:
    """A user's callback as a function from arrays to a list of array-likes."""

    def __init__(
        self, name: str, function: Callable[..., Sequence[Any]], operand_dtypes: Sequence[Any]
    ) -> None:
        self.__name__, self.function, self.operand_dtypes = name, function, operand_dtypes


def _checked_results(
    primitive: Primitive, callback: FlatCallback, avals: Sequence[ShapedArray], args: Sequence[Array]
) -> list[NDArray[Any]]:
    what = f"{primitive.name} of {callback.__name__}"
    try:
        results = callback.function(*args)
        contents = [x._contents if isinstance(x, Value) else np.asarray(x) for x in results]
    except Exception as error:
        raise JaxRuntimeError(f"{what} failed.\n{type(error).__name__}: {error}") from error
    if len(results) != len(avals):
        raise JaxRuntimeError(
            f"{what} returned {len(results)} arrays, but result_shape_dtypes has {len(avals)}."
        )
    for position, (result, found, aval) in enumerate(zip(results, contents, avals, strict=True)):
        dtype = result.dtype if isinstance(result, Value) else dtypes.narrow(dtypes.as_dtype(found.dtype))
        if found.shape != aval.shape or dtype != aval.dtype:
            raise JaxRuntimeError(
                f"{what}: Incorrect output {'shape' if found.shape != aval.shape else 'dtype'} for return "
                f"value #{position}: Expected: {aval}, Actual: {array_type(found.shape, dtype)}. "
                "Convert it, or correct result_shape_dtypes."
            )
    return contents


class Callback(Primitive):
    """Calls `callback`, whose results must have the types `result_avals`."""

    multiple_results = True

    def result_type(self, *avals: ShapedArray, result_avals: Sequence[ShapedArray], **params: Any) -> Any:
        return list(result_avals)

    def impl(
        self, *args: Array, callback: FlatCallback, result_avals: Sequence[ShapedArray], **params: Any
    ) -> list[Array]:
        results = zip(result_avals, _checked_results(self, callback, result_avals, args), strict=True)
        return [Array(aval, np.array(x, dtypes.storage_dtype(aval.dtype))) for aval, x in results]

    def jvp(self, primals: Sequence[Array], tangents: Sequence[Any], **params: Any) -> Any:
        raise ValueError(
            f"{self.name} of {params['callback'].__name__}: callbacks do not support JVP. "
            "Give it a derivative with jax.custom_jvp or jax.custom_vjp, or apply lax.stop_gradient to its "
            "arguments."
        )

    def lower(
        self, k: Builder, out: Sequence[ShapedArray], *operands: Tensor, callback: FlatCallback, **params: Any
    ) -> list[Tensor]:
        x64 = settings.enable_x64

        def call(inputs: Sequence[NDArray[Any]], outputs: Sequence[NDArray[Any]]) -> None:
            if settings.enable_x64 != x64:  # A device's thread is not inside the caller's `with` block.
                with override("enable_x64", x64):
                    return call(inputs, outputs)
            args = [
                Array(array_type(x.shape, dtype), x.copy())
                for x, dtype in zip(inputs, callback.operand_dtypes)
            ]
            avals = [array_type(x.shape, aval.dtype) for x, aval in zip(outputs, out)]
            for output, result in zip(outputs, _checked_results(self, callback, avals, args), strict=True):
                output[...] = result

        return k.call_host(call, operands, out, bool(self.effects(params)))

    def one_by_one(self, axis: BatchAxis, xs: Sequence[Array], dims: Dims, params: Params) -> Any:
        """Batch by calling back once for each member, in order."""
        flags = batched_flags(dims)
        shared, batched = partition(flags, to_front(axis, xs, dims, flags))
        outs = loops.map(lambda members: self.bind(*interleave(flags, shared, members), **params), batched)
        return outs, [0] * len(outs)


class PureCallback(Callback):
    def batch(self, axis: BatchAxis, xs: Sequence[Array], dims: Dims, **params: Any) -> Any:
        method = params["vmap_method"]
        if method is None:
            raise NotImplementedError(
                f"vmap is only supported for the pure_callback of {params['callback'].__name__} when "
                f"vmap_method is one of {', '.join(map(repr, _VMAP_METHODS))}. "
                "'sequential' suits any function."
            )
        if method.startswith("sequential"):
            return self.one_by_one(axis, xs, dims, params)
        repeats = axis.size if method == "broadcast_all" else 1
        xs = [
            x if dim is None and method == "legacy_vectorized" else batch_at(x, dim, repeats)
            for x, dim in zip(xs, dims)
        ]
        avals = tuple([unmapped_aval(axis.size, 0, aval) for aval in params["result_avals"]])
        return self.bind(*xs, **params | {"result_avals": avals}), [0] * len(avals)


class EffectfulCallback(Callback):
    def effects(self, params: Params) -> frozenset[Effect]:
        return _CALLS_BACK

    def batch(self, axis: BatchAxis, xs: Sequence[Array], dims: Dims, **params: Any) -> Any:
        return self.one_by_one(axis, xs, dims, params)

    def guarded(self, taken: Array, args: Sequence[Any], params: Params) -> Any:
        callback, avals = params["callback"], params["result_avals"]

        def if_taken(taken: Array, *args: Array) -> Sequence[Any]:
            return callback.function(*args) if taken else list(map(zeros, avals))

        guarded = FlatCallback(callback.__name__, if_taken, [dtypes.BOOL, *callback.operand_dtypes])
        return [taken, *args], params | {"callback": guarded}


class DebugCallback(EffectfulCallback):
    def jvp(self, primals: Sequence[Array], tangents: Sequence[Any], **params: Any) -> Any:
        return self.bind(*primals, **params), []

    def transpose(self, cotangents: Any, *args: Any, **params: Any) -> list[None]:
        return [None] * len(args)


pure_callback_p = builtin(PureCallback("pure_callback"))
io_callback_p = builtin(EffectfulCallback("io_callback"))
debug_callback_p = builtin(DebugCallback("debug_callback"))


def _call_back(
    primitive: Primitive, callback: Function, result_shape_dtypes: Any, args: Any, kwargs: Any, **params: Any
) -> Any:
    check_callable(primitive.name, callback)
    leaves, in_tree = tree_flatten((args, kwargs))
    arrays = as_arrays(leaves, lambda position: f"{primitive.name}: leaf {position} of the arguments")
    shapes, out_tree = tree_flatten(result_shape_dtypes)
    if not all(hasattr(shape, "shape") and hasattr(shape, "dtype") for shape in shapes):
        raise ValueError(
            f"{primitive.name}: each leaf of result_shape_dtypes needs a shape and a dtype, but it is "
            f"{result_shape_dtypes!r}. Describe each result by a jax.ShapeDtypeStruct or an array."
        )
    avals = tuple([ShapedArray(shape.shape, shape.dtype) for shape in shapes])
    if any(dtypes.narrow(aval.dtype) is not aval.dtype for aval in avals):
        raise ValueError(
            f"{primitive.name}: result_shape_dtypes cannot specify 64-bit types when `jax_enable_x64` is "
            "disabled. Ask for 32-bit types, or enable it."
        )

    def flat(*leaves: Array) -> list[Any]:
        args, kwargs = in_tree.unflatten(leaves)
        results = callback(*args, **kwargs)
        return [] if results is None else tree_flatten(results)[0]

    flat_callback = FlatCallback(name_of(callback), flat, [x.dtype for x in arrays])
    return out_tree.unflatten(primitive.bind(*arrays, callback=flat_callback, result_avals=avals, **params))


def pure_callback(
    callback: Function,
    result_shape_dtypes: Any,
    *args: Any,
    sharding: Any = None,
    vmap_method: str | None = None,
    **kwargs: Any,
) -> Any:
    """Return `callback(*args, **kwargs)`, computed by Python. The call may be dropped if nothing uses it.

    `vmap_method` says how it meets a batch: once for each member ("sequential"), or once with a leading axis
    that unbatched arguments have with size 1 ("expand_dims"), in full ("broadcast_all") or not at all
    ("legacy_vectorized").
    """
    if vmap_method not in (None, *_VMAP_METHODS):
        raise ValueError(
            f"pure_callback: vmap_method must be one of {_VMAP_METHODS} or None, got {vmap_method!r}."
        )
    return _call_back(pure_callback_p, callback, result_shape_dtypes, args, kwargs, vmap_method=vmap_method)


def io_callback(
    callback: Function,
    result_shape_dtypes: Any,
    *args: Any,
    sharding: Any = None,
    ordered: bool = False,
    **kwargs: Any,
) -> Any:
    """Return `callback(*args, **kwargs)`, which may have effects. Calls run in order, `ordered` or not."""
    return _call_back(io_callback_p, callback, result_shape_dtypes, args, kwargs, ordered=ordered)


def debug_callback(
    callback: Function, *args: Any, ordered: bool = False, partitioned: bool = False, **kwargs: Any
) -> None:
    """Call `callback(*args, **kwargs)` for its effect, in order, also under differentiation.

    Arguments that are not arrays pass unchanged.
    """
    check_callable("debug.callback", callback)
    leaves, treedef = tree_flatten((args, kwargs))
    flags = list(map(is_array_like, leaves))
    others, arrays = partition(flags, leaves)

    def call(*arrays: Array) -> None:
        args, kwargs = treedef.unflatten(interleave(flags, others, arrays))
        callback(*args, **kwargs)

    call.__name__ = name_of(callback)
    _call_back(debug_callback_p, call, (), arrays, {})
