"""Writes users' names as LaTeX that shows them as they are.

Everything is written in math mode, since MathJax does not read escapes within `\\text`.
"""

from __future__ import annotations

import re
import string
import unicodedata
from collections.abc import Sequence
from typing import Any

from pullback.core.tree_keys import DictKey

_GREEK_NAMES = """
    alpha beta gamma delta epsilon zeta eta theta iota kappa lambda mu nu xi pi rho sigma tau upsilon phi chi
    psi omega Gamma Delta Theta Lambda Xi Pi Sigma Upsilon Phi Psi Omega
""".split()
_GREEK = dict(zip("αβγδεζηθικλμνξπρστυφχψωΓΔΘΛΞΠΣΥΦΨΩ", _GREEK_NAMES, strict=True))
_GREEK_WORDS = {name: name for name in _GREEK_NAMES} | {
    "eps": "epsilon",
    "lam": "lambda",
    "lambda_": "lambda",
}
_ACCENT_NAMES = "grave acute hat tilde bar breve dot ddot check".split()
_ACCENTS = dict(zip("\u0300\u0301\u0302\u0303\u0304\u0306\u0307\u0308\u030c", _ACCENT_NAMES, strict=True))
_CHARACTERS = {
    **{character: character for character in string.ascii_letters + string.digits + "/()[]|@"},
    **{character: "\\" + character for character in "_${}%&#"},
    **{character: "{" + character + "}" for character in ".<>+=*,:;!?"},
    **{character: rf"\text{{{character}}}" for character in "-'\"`"},
    **{character: rf"{{\{name}}}" for character, name in _GREEK.items()},
    "\\": r"{\backslash}",
    "^": r"\hat{\;}",
    "~": r"{\sim}",
    " ": r"\;",
}


def _code_point(character: str) -> str:
    return rf"\langle\mathrm{{U{{+}}{ord(character):04X}}}\rangle "


def _character(character: str) -> str:
    if character in _CHARACTERS:
        return _CHARACTERS[character]
    letter, *marks = list(unicodedata.normalize("NFD", character))
    if letter.isalpha() and letter in _CHARACTERS and len(marks) == 1 and marks[0] in _ACCENTS:
        return rf"\{_ACCENTS[marks[0]]}{{{_CHARACTERS[letter]}}}"
    return rf"\text{{{character}}}" if character.isalnum() else _code_point(character)


def escaped(text: str) -> str:
    """Return math-mode source that shows `text`."""
    return "".join(map(_character, unicodedata.normalize("NFC", text)))


def in_ascii(source: str) -> str:
    """Return the source with code points for the letters that LaTeX has no font for."""
    return re.sub(r"\\text\{([^\x00-\x7f])\}", lambda match: _code_point(match[1]), source)


def variable(name: str) -> str:
    """Return a name as a symbol of mathematics."""
    if len(name) == 1 and name in string.ascii_letters:
        return name
    if name in _GREEK or name in _GREEK_WORDS:
        return "\\" + (_GREEK.get(name) or _GREEK_WORDS[name])
    if (numbered := re.fullmatch(r"([A-Za-z]+)([0-9]+)", name)) and numbered[1] in _GREEK_WORDS:
        return rf"\mathord{{\{_GREEK_WORDS[numbered[1]]} {numbered[2]}}}"
    if (path := re.fullmatch(r"([A-Za-z]+)([.\[].*)", name)) and (
        len(path[1]) == 1 or path[1] in _GREEK_WORDS
    ):
        return rf"\mathord{{{variable(path[1])}{upright(path[2])}}}"
    return upright(name)


def upright(name: str) -> str:
    """Return text in upright letters, which are not taken for a product."""
    return rf"\mathrm{{{escaped(name)}}}"


def path_text(path: Sequence[Any]) -> str:
    """Return a path into a pytree as Python spells it, but with a dot before a key that is a word."""
    return "".join(
        f".{key.key}"
        if isinstance(key, DictKey) and isinstance(key.key, str) and key.key.isidentifier()
        else str(key)
        for key in path
    )
