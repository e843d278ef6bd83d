"""Assertions in transformed code, whose failures `checkify` turns into a returned value."""

from pullback.experimental.checkify.checks import check, check_error, debug_check
from pullback.experimental.checkify.errors import (
    Error,
    ErrorCategory,
    JaxRuntimeError,
    all_checks,
    automatic_checks,
    div_checks,
    float_checks,
    index_checks,
    init_error,
    nan_checks,
    user_checks,
)
from pullback.experimental.checkify.transformation import checkify

__all__ = [
    "Error", "ErrorCategory", "JaxRuntimeError", "all_checks", "automatic_checks", "check", "check_error",
    "checkify", "debug_check", "div_checks", "float_checks", "index_checks", "init_error", "nan_checks",
    "user_checks",
]  # fmt: skip
