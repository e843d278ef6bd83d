"""Every built-in primitive, as its name followed by `_p`."""

from typing import Any

from pullback.core.jaxpr import Jaxpr, jaxpr_as_fun
from pullback.core.primitive import Primitive, builtin_primitives

# The few whose attribute is not spelled like the name that equations show.
_NAMES = {"add_jaxvals": "add_any", "linear_solve": "custom_linear_solve", "remat": "remat2"}


class _InlinedCall(Primitive):
    """Binding it runs the program under the current trace, so no equation ever has it."""

    multiple_results = True

    def bind(self, *args: Any, call_jaxpr: Jaxpr) -> Any:
        return jaxpr_as_fun(call_jaxpr)(*args)


call_p = closed_call_p = _InlinedCall("closed_call")


def __getattr__(attribute: str) -> Primitive:
    name = attribute.removesuffix("_p")
    if name == attribute or (primitive := builtin_primitives.get(_NAMES.get(name, name))) is None:
        raise AttributeError(
            f"extend.core.primitives has no attribute {attribute!r}. pullback composes many of JAX's "
            "primitives from others; make_jaxpr shows which."
        )
    return primitive


def __dir__() -> list[str]:
    return ["call_p", "closed_call_p", *(f"{name}_p" for name in (*builtin_primitives, *_NAMES))]
