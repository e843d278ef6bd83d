"""Reads the LaTeX of scalar arithmetic by the rules of precedence that a person would use."""

import math
import re

FUNCTIONS = {r"\sin": math.sin, r"\tanh": math.tanh, r"\exp": math.exp}
CLOSING = {"(": ")", "{": "}", r"\lvert": r"\rvert"}


class Reader:
    def __init__(self, text, values):
        text = re.sub(r"\\left|\\right(?![a-z])|\\,", " ", text.replace(r"\right\rvert", r"\rvert"))
        self.tokens = [*re.findall(r"\\math[a-z]+\{\w+\}|\\[a-z]+|[0-9.]+|\S", text), "end"]
        self.values = {"e": math.e} | values

    def takes(self, token):
        return self.tokens[0] == token and self.tokens.pop(0)

    def sum(self):
        total = -self.product() if self.takes("-") else self.product()
        while self.tokens[0] in ("+", "-"):
            total += -self.product() if self.tokens.pop(0) == "-" else self.product()
        return total

    def product(self):
        total = self.power()
        while self.tokens[0] not in (
            "+",
            "-",
            "end",
            "]",
            "<",
            ">",
            r"\le",
            r"\ge",
            r"\land",
            *CLOSING.values(),
        ):
            assert self.takes(r"\cdot") or not self.tokens[0][0].isdigit(), "A number follows without a dot."
            total *= self.power()
        return total

    def power(self):
        base = self.atom()
        return base ** self.atom() if self.takes("^") else base

    def test(self):
        holds, left = True, self.sum()
        while (relation := self.tokens[0]) in ("<", ">", r"\le", r"\ge"):
            right = self.takes(relation) and self.sum()
            holds &= {"<": left < right, ">": left > right, r"\le": left <= right, r"\ge": left >= right}[
                relation
            ]
            left = right
        return self.test() and holds if self.takes(r"\land") else holds

    def atom(self):
        token = self.tokens.pop(0)
        if token in CLOSING:
            value = self.sum()
            assert self.takes(CLOSING[token])
            return abs(value) if token == r"\lvert" else value
        if token == r"\mathbf{1}":
            value = self.takes("[") and self.test()
            assert self.takes("]")
            return value
        if token in FUNCTIONS:
            exponent = self.atom() if self.takes("^") else 1
            return FUNCTIONS[token](self.atom()) ** exponent
        if token == r"\frac":
            return self.atom() / self.atom()
        if token == r"\sqrt":
            return math.sqrt(self.atom())
        return float(token) if token[0].isdigit() else self.values[token]


def read_latex(source, **values):
    """Return the value of the last line."""
    for line in re.sub(r"\\(begin|end)\{aligned\}", "", source).split(r"\\"):
        name, _, right = line.rpartition("=")
        reader = Reader(right, values)
        value = values[name.strip(" &\n")] = reader.sum()
        assert reader.tokens == ["end"]
    return value
