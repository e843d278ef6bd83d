"""The value in which a checked function returns its first failure."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from pullback.core.lists import cut
from pullback.core.pytree import PyTreeDef, register_pytree_node
from pullback.core.types import ShapedArray
from pullback.core.values import as_array


class JaxRuntimeError(ValueError):
    """A check failed."""


class CheckFailure(Exception):  # noqa: N818 (it describes an error, and is not raised)
    """What a failed check says. Its subclasses name the kinds of check."""


class FailedCheckError(CheckFailure):
    """A call of `check` failed."""


class NaNError(CheckFailure):
    """An operation made a NaN."""


class OOBError(CheckFailure):
    """An index was out of bounds."""


class DivisionByZeroError(CheckFailure):
    """A divisor was zero."""


ErrorCategory = type[CheckFailure]
user_checks, nan_checks, index_checks, div_checks = (
    frozenset[ErrorCategory]({kind}) for kind in (FailedCheckError, NaNError, OOBError, DivisionByZeroError)
)
CATEGORIES = {"nan": NaNError, "index": OOBError, "div": DivisionByZeroError}
float_checks = nan_checks | div_checks
automatic_checks = float_checks | index_checks
all_checks = automatic_checks | user_checks


@dataclass(frozen=True)
class Message:
    """A check's format string, with the structure and the types of the `(args, kwargs)` that fill it."""

    template: str
    treedef: PyTreeDef
    avals: tuple[ShapedArray, ...]
    category: ErrorCategory = FailedCheckError

    def filled(self, values: Sequence[Any]) -> str:
        """Return the text for these leaves."""
        args, kwargs = self.treedef.unflatten(values)
        return self.template.format(*args, **kwargs) + " (`check` failed)" * (
            self.category is FailedCheckError
        )

    def __str__(self) -> str:
        return repr(self.template)


def per_message(messages: Sequence[Message], values: Sequence[Any]) -> list[list[Any]]:
    """Cut the values of all messages into those of each."""
    return cut(values, *[len(message.avals) for message in messages])[:-1]


# The number of the message where no check has failed.
PASSED = -1


@dataclass(frozen=True, eq=False)
class Error:
    """The number of the message of the first check that failed, and the values for every message.

    It is a pytree. Under `vmap` each array gains leading axes, and each member has its own first failure.
    """

    messages: tuple[Message, ...]
    number: Any
    values: Sequence[Any]

    def get(self) -> str | None:
        """Return the message, or None if all checks passed."""
        numbers, values = np.asarray(self.number), per_message(self.messages, self.values)
        lines = [
            (f"at mapped index {', '.join(map(str, at))}: " if at else "")
            + self.messages[numbers[at]].filled([as_array(x)[at] for x in values[numbers[at]]])
            for at in np.ndindex(numbers.shape)
            if numbers[at] != PASSED
        ]
        return "\n".join(lines) or None

    def get_exception(self) -> CheckFailure | None:
        """Return the failure, or None if all checks passed."""
        failures = [number for number in np.ravel(self.number) if number != PASSED]
        return self.messages[failures[0]].category(self.get()) if failures else None

    def throw(self) -> None:
        """Raise `JaxRuntimeError` if a check failed."""
        if text := self.get():
            raise JaxRuntimeError(text)

    def __str__(self) -> str:
        return f"Error({self.get()})"


register_pytree_node(
    Error,
    lambda error: ([error.number, *error.values], error.messages),
    lambda messages, leaves: Error(messages, leaves[0], leaves[1:]),
)
init_error = Error((), np.int32(PASSED), ())
