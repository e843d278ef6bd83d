"""Computes what the lines of a typeset function say, one element at a time, in Python's arithmetic."""

import functools
import itertools
import math
from collections import defaultdict

import numpy as np
import scipy.special

import pullback.numpy as jnp
from pullback.core.dimensions import evaluate
from pullback.inspect.latex.terms import EQUAL, GREATER, LESS, TRUTH


def assumed(k, size):
    if not 0 <= k < size:
        raise IndexError("The formula's stated condition does not hold.")
    return k


FUNCTIONS = {
    **{name: getattr(np, name) for name in "sqrt cbrt exp log log2 log10 sign real imag conj isnan".split()},
    **{name: getattr(np, name) for name in "sin cos tan sinh cosh tanh".split()},
    **{f"a{name}": getattr(np, f"arc{name}") for name in "sin cos tan tan2 sinh cosh tanh".split()},
    **{name: getattr(math, name) for name in "floor ceil trunc erf erfc".split()},
    "abs": abs,
    "max": max,
    "min": min,
    "round": round,
    "round_away": lambda x: math.copysign(math.floor(abs(x) + 0.5), x),
    "logistic": scipy.special.expit,
    "is_finite": np.isfinite,
    "not": lambda x: not x,
    "or": lambda x, y: x or y,
    "xor": lambda x, y: x != y,
    "mod": lambda x, y: x % y,
    "rem": np.fmod,
    "floor_divide": lambda x, y: x // y,
    "quotient": lambda x, y: math.trunc(x / y),
    "wrapped": lambda k, size: k + size * (k < 0),
    "assumed": assumed,
}
REDUCTIONS = {"sum": sum, "prod": math.prod, "max": max, "min": min, "all": all, "any": any}
REDUCTIONS |= {"argmax": np.argmax, "argmin": np.argmin}
CONSTANTS = {"pi": math.pi, "imaginary": 1j, "infinity": math.inf, "nan": math.nan}


class Evaluation:
    def __init__(self, typeset, leaves, sizes=None):
        self.sizes, self.lines = sizes or {}, defaultdict(list)
        self.arrays = dict(zip(typeset.arguments, leaves, strict=True))
        for line in typeset.lines:
            self.lines[line.symbol].append(line)
        self.element = functools.cache(self.element)

    def size(self, size):
        return evaluate(size, self.sizes)

    def results(self):
        for [(target, body)] in [lines for symbol, lines in self.lines.items() if symbol.role == "condition"]:
            # Only the first step of a `while` is sure to be taken.
            sizes = [1 if index.data.size is None else self.size(index.data.size) for index in target.args]
            for at in np.ndindex(*sizes):
                self.value(body, dict(zip(target.args, at)))
        return [self.array(symbol, ()) for symbol in list(self.lines) if symbol.role == "result"]

    def array(self, symbol, steps):
        if symbol in self.arrays:
            return self.arrays[symbol]
        shape = tuple(map(self.size, symbol.shape))
        return np.array([self.element(symbol, steps + at) for at in np.ndindex(shape)]).reshape(shape)

    def element(self, symbol, at):
        for subscript, size in zip(at[symbol.steps :], symbol.shape, strict=True):
            assert 0 <= subscript < self.size(size), "A subscript is out of range."
        if symbol.role in ("argument", "constant"):
            return np.asarray(self.arrays.get(symbol, symbol.contents))[at].item()
        for target, body in self.lines[symbol]:
            if (scope := self.matched(target.args, at)) is not None:
                return self.value(body, scope)
        raise AssertionError(f"No line defines the element {at}.")

    def matched(self, patterns, at):
        """Solve subscripts such as `0`, `i` and `t + 1` for their indices."""
        scope = {}
        for pattern, subscript in zip(patterns, at, strict=True):
            rest = subscript - self.value(pattern, dict.fromkeys(pattern.free, 0))
            if not pattern.free and rest:
                return None
            for index in pattern.free:
                if rest < 0 or (index.data.size is not None and rest >= self.size(index.data.size)):
                    return None
                scope[index] = rest
        return scope

    def value(self, term, scope):
        value = lambda term: self.value(term, scope)
        subscripts = lambda terms: tuple(int(value(term)) for term in terms)
        match term.op:
            case "number":
                return term.data if isinstance(term.data, int) else float(term.data)
            case "constant":
                return CONSTANTS[term.data]
            case "size":
                return self.size(term.data)
            case "index":
                return scope[term]
            case "element":
                return self.element(term.data, subscripts(term.args))
            case "array":
                return self.array(term.data, subscripts(term.args))
            case "sum":
                return sum(map(value, term.args))
            case "product":
                return self.product(term, scope)
            case "power":
                base, exponent = map(value, term.args)
                return base**exponent if exponent.real >= 0 or base else math.inf
            case "call":
                return np.asarray(FUNCTIONS[term.data](*map(value, term.args))).item()
            case "compare":
                left, right = map(value, term.args)
                return bool(
                    term.data & (EQUAL if left == right else LESS if left.real < right.real else GREATER)
                )
            case "cases":
                pairs = zip(term.args[::2], term.args[1::2])
                return value(next((branch for test, branch in pairs if value(test)), term.args[-1]))
            case "reduce":
                index, start, stop, body = term.args
                at = lambda position: self.value(body, scope | {index: position})
                if term.data == "first":
                    return next(filter(at, itertools.count()))
                return REDUCTIONS[term.data]([at(position) for position in range(value(start), value(stop))])
        eqn, position = term.data
        operands = [value(arg) for arg in term.args[: len(eqn.invars)]]
        operands = [
            jnp.asarray(np.asarray(x).astype(atom.aval.dtype)) if isinstance(atom.aval.dtype, np.dtype) else x
            for x, atom in zip(operands, eqn.invars)
        ]
        result = eqn.primitive.bind(*operands, **eqn.params)
        result = result[position] if eqn.primitive.multiple_results else result
        return np.asarray(result)[subscripts(term.args[len(eqn.invars) :])].item()

    def product(self, term, scope):
        """A false factor makes the product 0, even if another reads out of range or is infinite."""
        values, failure = [], None
        for factor in term.args:
            try:
                values.append(self.value(factor, scope))
            except AssertionError as error:
                failure = error
            else:
                if factor.kind == TRUTH and not values[-1]:
                    return 0
        if failure:
            raise failure
        return math.prod(values, start=term.data if isinstance(term.data, int) else float(term.data))
