"""Writes the instructions for expressions: each once, in the outermost scope that its operands allow.

Inside a vectorised loop an expression is a vector if it depends on the loop's variable, and a scalar if not.
"""

from collections.abc import Sequence
from itertools import count
from typing import NamedTuple

from pullback.backends.operations import Operations
from pullback.backends.scopes import ScopedWriter, Value
from pullback.backends.text import literal, type_of, vector_literal
from pullback.compiler import index, scalar
from pullback.compiler.elementary import halves
from pullback.compiler.expression import INDEX, Expr, node
from pullback.compiler.scalar import neutral_element
from pullback.core import dtypes
from pullback.core.dimensions import at_most, is_symbolic, larger
from pullback.core.dtypes import BOOL, INT32, INT64, DType

# Room for the lanes of a last vector that lie beyond a loop's end.
_OVERSHOOT = 256
_opaque_numbers = count()


class Lanes(NamedTuple):
    """A vectorised loop: its variable, that variable in the first lane, and the test for real lanes."""

    variable: Expr
    width: int
    first: Expr
    mask: Expr


def components(expr: Expr) -> list[Expr]:
    """Return the real and the imaginary part of a complex expression, or a real one alone."""
    return [scalar.real(expr), scalar.imag(expr)] if expr.dtype in dtypes.COMPLEX else [expr]


def from_components(parts: Sequence[Expr]) -> Expr:
    """Undo `components`."""
    return scalar.make_complex(*parts) if len(parts) == 2 else parts[0]


def _index_dtype(lanes: int, *indices: Expr) -> DType:
    fit = (
        at_most(-(2**31), x.low) and at_most(x.high, 2**31 - 1 - _OVERSHOOT * (x.op == "variable"))
        for x in indices
    )
    return INT32 if lanes > 1 and all(fit) else INT64


def _is_literal(expr: Expr) -> bool:
    return expr.op == "constant" and not is_symbolic(expr.attribute)


class Evaluator(ScopedWriter):
    """A target supplies `load`, `outer_variable` and `library_call`."""

    def __init__(self) -> None:
        super().__init__()
        self.vector: Lanes | None = None

    def load(self, load: Expr, component: int) -> Value:
        """Return a real load, or one part of a complex one."""
        raise NotImplementedError

    def outer_variable(self, variable: Expr) -> Value:
        """Return the variable of a loop that lies outside this function, or a symbolic size."""
        raise NotImplementedError

    def library_call(self, name: str, operands: Sequence[str], dtype: DType, lanes: int) -> str:
        """Return the result of a function of the C library."""
        raise NotImplementedError

    def defined(self, expr: Expr) -> Value:
        """Return the value of an operation that has a definition. A target may have something better."""
        return self.value(scalar.REAL_DEFINITIONS[expr.op](*expr.args))

    def opaque(self, value: Value) -> Expr:
        """Return an expression that stands for a value that has been written."""
        expr = node("opaque", value.dtype, (), next(_opaque_numbers))
        self.remember(expr, value)
        return expr

    def value(self, expr: Expr) -> Value:
        """Return the value of an expression that is not complex."""
        return self.known.get(expr) or self.remember(expr, self._evaluate(expr))

    def operand(self, expr: Expr, lanes: int, dtype: DType = None) -> str:
        """Return the value with this many lanes, and for an index in this integer dtype."""
        return self.widened(expr, lanes, dtype).text

    def widened(self, expr: Expr, lanes: int, dtype: DType = None) -> Value:
        """Like `operand`, with the depth."""
        value = self.value(expr)
        dtype = value.dtype if dtype is None else dtype
        if value.lanes == lanes and value.dtype is dtype:
            return value
        if _is_literal(expr):
            return Value(literal(expr.attribute, dtype, lanes), dtype, lanes, 0)
        if known := self.known.get((expr, lanes, dtype)):
            return known
        depth, text = self.at(value.depth), value.text
        if value.dtype is not dtype:
            text = Operations(self, value.dtype, value.lanes).convert(text, dtype)
        text = text if value.lanes == lanes else self.splat(text, dtype, lanes)
        return self.remember((expr, lanes, dtype), Value(text, dtype, lanes, depth))

    def _prepare(
        self, args: Sequence[Expr], result: Expr, wraps: bool = False
    ) -> tuple[list[str], Operations, int]:
        """Evaluate operands and move to where their operation goes. Return them, its writer and its depth."""
        values = [self.value(arg) for arg in args]
        lanes, dtype = max([value.lanes for value in values]), args[-1].dtype
        width = None
        if dtype is INDEX:
            dtype = width = _index_dtype(lanes, result, *(() if wraps else args))
        texts = [self.operand(arg, lanes, width if arg.dtype is INDEX else None) for arg in args]
        return texts, Operations(self, dtype, lanes), self.at(max([value.depth for value in values]))

    def _evaluate(self, expr: Expr) -> Value:
        op, args = expr.op, expr.args
        if op == "constant":
            if not _is_literal(expr):
                return self.outer_variable(expr)
            return Value(
                literal(expr.attribute, expr.dtype), INT64 if expr.dtype is INDEX else expr.dtype, 1, 0
            )
        if op in ("load", "real", "imag"):
            return self.load(expr, 0) if op == "load" else self.load(args[0], op == "imag")
        if op == "variable":
            return (
                self._lane_numbers(self.vector)
                if self.vector and expr is self.vector.variable
                else self.outer_variable(expr)
            )
        if op == "sum":
            return self._sum(expr)
        if op == "clock":
            return Value(
                depth=self.here(), text=self.let("call i64 @llvm.readcyclecounter()"), dtype=INT64, lanes=1
            )
        if op == "rarely":
            return self._rarely(*args)
        if op in scalar.REAL_DEFINITIONS:
            return self.defined(expr)
        if op == "convert" and (expr.dtype in dtypes.HALF or args[0].dtype in dtypes.HALF):
            return self.value(_half_conversion(args[0], expr.dtype))
        if op in ("floordiv", "mod"):
            divisor = larger(
                args[1].attribute, 1
            )  # A size of 0 leaves no element to index, but must not fault.
            if not at_most(0, args[0].low):
                shift = larger(-(args[0].low // divisor), 0)
                raised = index.linear([(args[0], 1)], shift * divisor)
                raised = node("nonnegative", INDEX, (raised,), None, 0, raised.high)
                high = raised.high // divisor if op == "floordiv" else divisor - 1
                result = node(op, INDEX, (raised, args[1]), None, 0, high)
                return self.value(result - shift if op == "floordiv" else result)
            args = (args[0], index.index(divisor))
        if op == "nonnegative":
            return self.value(args[0])
        texts, operations, depth = self._prepare(args, expr)
        dtype, lanes = operations.dtype, operations.lanes
        if op == "select":
            text = operations.select(*texts)
        elif op == "convert":
            dtype = _index_dtype(lanes, expr) if expr.dtype is INDEX else expr.dtype
            text = operations.convert(texts[0], dtype)
        elif op == "bitcast":
            dtype = expr.dtype
            text = self.let(f"bitcast {operations.type} {texts[0]} to {type_of(expr.dtype, lanes)}")
        elif op in ("floordiv", "mod"):
            text = operations.binary("udiv" if op == "floordiv" else "urem", *texts)
        elif op == "library":
            text = self.library_call(expr.attribute, texts, dtype, lanes)
        else:
            text = operations.apply(op, texts, [arg.attribute if _is_literal(arg) else None for arg in args])
            dtype = BOOL if op in scalar.COMPARISONS else dtype
        return Value(text, dtype, lanes, depth)

    def _lane_numbers(self, vector: Lanes) -> Value:
        dtype = _index_dtype(vector.width, vector.variable)
        numbers = vector_literal(type_of(dtype), range(vector.width))
        first = self.widened(vector.first, vector.width, dtype)
        depth = max(self.known[vector].depth, first.depth)
        with self.only_to(depth):
            text = self.let(f"add {type_of(dtype, vector.width)} {first.text}, {numbers}")
            return Value(text, dtype, vector.width, depth)

    def deepest_term(self, expr: Expr) -> tuple[Expr, Expr]:
        """Split a sum into the term that changes most often and the rest."""
        terms = index.split(expr)[0]
        atom = max(terms, key=lambda atom: (self.value(atom).lanes, self.value(atom).depth))
        term = index.linear([(atom, terms[atom])])
        return term, index.linear([(expr, 1), (term, -1)])

    def _sum(self, expr: Expr) -> Value:
        term, rest = self.deepest_term(expr)
        instruction, args = (
            ("mul", (expr.args[0], index.index(expr.attribute[0][0])))
            if term is expr
            else ("add", (rest, term))
        )
        texts, operations, depth = self._prepare(args, expr, wraps=True)
        return Value(operations.binary(instruction, *texts), operations.dtype, operations.lanes, depth)

    def _rarely(self, condition: Expr, if_true: Expr, if_false: Expr) -> Value:
        frontier = self._frontier(if_true)
        # A load has to stay behind the stores before it, so one that is part of the branch keeps that here.
        needed = [self.value(condition), self.value(if_false)]
        late = [part for part in frontier if part.op == "load"]
        has_loads = any(part not in self.known for part in late)
        needed += [self.value(part) for part in frontier if part in self.known or part not in late]
        lanes = max([value.lanes for value in needed])
        if self.vector and has_loads and if_true.variables & self.vector.variable.variables:
            lanes = self.vector.width
        test, usual = self.operand(condition, lanes), self.operand(if_false, lanes)
        depth = self.here() if has_loads else self.at(max([value.depth for value in needed]))
        operations = Operations(self, if_true.dtype, lanes)
        with self.only_to(depth):
            slot = self.in_prologue(f"alloca {operations.type}")
            self.do(f"store {operations.type} {usual}, ptr {slot}")
            any_lane = test
            if lanes != 1:
                any_lane = self.let(f"call i1 @llvm.vector.reduce.or({type_of(BOOL, lanes)} {test})")
            with self.when(any_lane, unlikely=True):
                rare = self.operand(if_true, lanes)
                self.here()
                self.do(f"store {operations.type} {operations.select(test, rare, usual)}, ptr {slot}")
            return Value(self.let(f"load {operations.type}, ptr {slot}"), if_true.dtype, lanes, depth)

    def _frontier(self, expr: Expr) -> list[Expr]:
        """Return the known values, loads and variables from which `expr` is computed."""
        seen, pending, frontier = {expr}, [expr], []
        while pending:
            part = pending.pop()
            if part in self.known or part.op in ("load", "real", "imag", "variable"):
                frontier.append(part)
            else:
                pending += [arg for arg in dict.fromkeys(part.args) if arg not in seen]
                seen.update(part.args)
        return frontier

    def across_lanes(self, op: str, expr: Expr, lanes: int) -> Expr:
        """Return the combination by `op` of all lanes of `expr`, in a fixed tree."""
        while lanes > 1:
            half, lower, upper = (lanes + 1) // 2, list[Expr](), list[Expr]()
            for part, neutral in zip(
                components(expr), components(neutral_element(op, expr.dtype)), strict=True
            ):
                vector, filler = self.operand(part, lanes), self.operand(neutral, lanes)
                depth, vector_type = self.here(), type_of(part.dtype, lanes)
                for halves_so_far, start in ((lower, 0), (upper, half)):
                    if half == 1:
                        text = self.let(f"extractelement {vector_type} {vector}, i32 {start}")
                    else:
                        text = self.shuffle(vector_type, vector, filler, range(start, start + half))
                    halves_so_far.append(self.opaque(Value(text, part.dtype, half, depth)))
            expr, lanes = scalar.apply(op, from_components(lower), from_components(upper)), half
        return expr


def _half_conversion(x: Expr, dtype: DType) -> Expr:
    if x.dtype in dtypes.HALF:
        return halves.widen(x)
    if x.dtype not in dtypes.FLOATING:
        x = scalar.convert(x, dtypes.FLOAT32 if x.dtype.itemsize <= 2 else dtypes.FLOAT64)
    return halves.narrow(x, dtype)
