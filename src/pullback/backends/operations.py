"""The instructions for each scalar operation, on one lane or many. None can trap or yield poison."""

from collections.abc import Sequence

from pullback.backends.text import Writer, literal, type_of
from pullback.core import dtypes
from pullback.core.dtypes import BOOL, DType

_FLOAT_INSTRUCTIONS = {
    "add": "fadd", "sub": "fsub", "mul": "fmul", "product": "fmul", "div": "fdiv", "rem": "frem",
    "eq": "fcmp oeq", "ne": "fcmp une", "lt": "fcmp olt", "le": "fcmp ole",
}  # fmt: skip
_FLOAT_INTRINSICS = {name: name for name in ("fma", "sqrt", "floor", "ceil", "copysign")}
_FLOAT_INTRINSICS |= {"abs": "fabs", "round": "roundeven"}
# An "?" stands for the letter of the signedness.
_INTEGER_INSTRUCTIONS = {name: name for name in ("add", "sub", "mul", "and", "or", "xor")}
_INTEGER_INSTRUCTIONS |= {"eq": "icmp eq", "ne": "icmp ne", "lt": "icmp ?lt", "le": "icmp ?le"}
_INTEGER_INTRINSICS = {"min": "?min", "max": "?max", "population_count": "ctpop", "clz": "ctlz", "abs": "abs"}
_SHIFTS = {"shift_left": "shl", "shift_right_logical": "lshr", "shift_right_arithmetic": "ashr"}


class Operations:
    """Writes operations whose operands have one dtype and number of lanes."""

    def __init__(self, writer: Writer, dtype: DType, lanes: int) -> None:
        self.let, self.dtype, self.lanes = writer.let, dtype, lanes
        self.type, self.sign = type_of(dtype, lanes), "s" if dtype in dtypes.SIGNED else "u"

    def apply(self, op: str, operands: Sequence[str], constants: Sequence[float | None]) -> str:
        """Return the result of `op`. `constants` holds the value of each operand that is a constant."""
        x, y = operands[0], operands[-1]
        if self.dtype in dtypes.FLOATING:
            if op in _FLOAT_INSTRUCTIONS:
                return self.binary(_FLOAT_INSTRUCTIONS[op], x, y)
            if op in ("min", "max"):
                return self._extreme(
                    op, *((y, x, constants[1]) if constants[0] is None else (x, y, constants[0]))
                )
            if op == "neg":
                return self.let(f"fneg {self.type} {x}")
            return self.intrinsic(_FLOAT_INTRINSICS[op], operands)
        if op in _INTEGER_INSTRUCTIONS:
            return self.binary(_INTEGER_INSTRUCTIONS[op].replace("?", self.sign), x, y)
        if op in ("neg", "not"):
            return (
                self.binary("sub", self.constant(0), x)
                if op == "neg"
                else self.binary("xor", x, self.constant(-1))
            )
        if op in _SHIFTS:
            return self._shift(_SHIFTS[op], x, y, constants[1])
        if op in ("div", "rem"):
            return self._divide(op, x, y, constants[1])
        if op == "abs" and self.sign == "u":
            return x
        no_poison = ", i1 false" if op in ("abs", "clz") else ""
        return self.intrinsic(_INTEGER_INTRINSICS[op].replace("?", self.sign), operands, no_poison)

    def constant(self, value: float) -> str:
        return literal(value, self.dtype, self.lanes)

    def binary(self, instruction: str, x: str, y: str) -> str:
        return self.let(f"{instruction} {self.type} {x}, {y}")

    def intrinsic(self, name: str, operands: Sequence[str], more: str = "") -> str:
        arguments = ", ".join([f"{self.type} {x}" for x in operands])
        return self.let(f"call {self.type} @llvm.{name}({arguments}{more})")

    def select(self, condition: str, x: str, y: str) -> str:
        return self.let(f"select {type_of(BOOL, self.lanes)} {condition}, {self.type} {x}, {self.type} {y}")

    def _extreme(self, op: str, x: str, y: str, known_x: float | None) -> str:
        # This form is one instruction on x86, and passes on a NaN in `y`.
        chosen = self.select(self.binary("fcmp ogt" if op == "max" else "fcmp olt", x, y), x, y)
        return (
            chosen
            if known_x is not None and known_x == known_x
            else self.select(self.binary("fcmp uno", x, x), x, chosen)
        )

    def _shift(self, instruction: str, x: str, count: str, known: float | None) -> str:
        bits = 8 * self.dtype.itemsize
        if known is not None and 0 <= known < bits:
            return self.binary(instruction, x, count)
        if instruction == "ashr":
            return self.binary(instruction, x, self.intrinsic("umin", [count, self.constant(bits - 1)]))
        fits = self.binary("icmp ult", count, self.constant(bits))
        return self.select(fits, self.binary(instruction, x, count), self.constant(0))

    def _divide(self, op: str, x: str, y: str, known: float | None) -> str:
        if known not in (None, 0, -1):
            return self.binary(self.sign + op, x, y)
        by_zero = self.binary("icmp eq", y, self.constant(0))
        divisor = self.select(by_zero, self.constant(1), y)
        if self.sign == "s":  # Dividing the least integer by -1 would trap, so negate and divide by 1.
            by_minus_one = self.binary("icmp eq", y, self.constant(-1))
            divisor = self.select(by_minus_one, self.constant(1), divisor)
            x = self.select(by_minus_one, self.binary("sub", self.constant(0), x), x)
        return self.select(
            by_zero, self.constant(-1) if op == "div" else x, self.binary(self.sign + op, x, divisor)
        )

    def convert(self, x: str, dtype: DType) -> str:
        """Return `x` as another dtype, neither of them a 16-bit float."""
        target = Operations.__new__(Operations)
        vars(target).update(vars(self), dtype=dtype, type=type_of(dtype, self.lanes))
        wider = dtype.itemsize > self.dtype.itemsize or self.dtype is BOOL
        if self.dtype in dtypes.FLOATING and dtype not in dtypes.FLOATING:
            # LLVM's saturating conversion runs one lane at a time on x86.
            least, greatest = dtypes.extremes(dtype)
            result = self.let(f"fpto{'s' if least else 'u'}i {self.type} {x} to {target.type}")
            for test, bound, value in (("oge", greatest + 1, greatest), ("ole", least, least), ("uno", 0, 0)):
                outside = self.binary(f"fcmp {test}", x, self.constant(float(bound)))
                result = target.select(outside, target.constant(value), result)
            return result
        if self.dtype in dtypes.FLOATING:
            instruction = "fpext" if wider else "fptrunc"
        elif dtype in dtypes.FLOATING:
            instruction = f"{self.sign}itofp"
        elif self.type == target.type:
            return x
        else:
            instruction = ("sext" if self.sign == "s" else "zext") if wider else "trunc"
        return self.let(f"{instruction} {self.type} {x} to {target.type}")
