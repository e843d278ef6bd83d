"""Lets a library pass over its own frames when errors name the user's line."""

from pullback.core.source import register_exclusion

__all__ = ["register_exclusion"]
