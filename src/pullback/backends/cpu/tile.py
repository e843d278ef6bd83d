"""The innermost kernel of matrix products and convolutions: a block of the result, summed in registers."""

from pullback.backends.scopes import ScopedWriter
from pullback.backends.text import type_of
from pullback.core.dtypes import DType


def tile_function(dtype: DType, rows: int, columns: int, lanes: int, levels: int) -> str:
    """Return the parameters and the body of the function for one shape of tile.

    It takes the three addresses, the row strides of the result and the left operand, and the steps and the
    two strides of each level of the sum. So one function serves all products with this shape of tile.
    """
    writer, element = ScopedWriter(), type_of(dtype)
    width = -(-columns // lanes) * lanes if columns > lanes else 1 << (columns - 1).bit_length()
    vector, align = type_of(dtype, width), f"align {dtype.itemsize}"
    mask = f"<{width} x i1> <{', '.join(f'i1 {int(lane < columns)}' for lane in range(width))}>"
    totals = [writer.let(f"alloca {vector}") for _ in range(rows)]
    for total in totals:
        writer.do(f"store {vector} zeroinitializer, ptr {total}")

    def moved(pointer: str, steps: object, stride: str) -> str:
        return writer.let(
            f"getelementptr {element}, ptr {pointer}, i64 {writer.let(f'mul i64 {steps}, {stride}')}"
        )

    def add_terms(level: int, left: str, right: str) -> None:
        if level < levels:
            with writer.counting("0", f"%steps{level}", 1) as step:
                add_terms(level + 1, moved(left, step, f"%left{level}"), moved(right, step, f"%right{level}"))
            return
        if width == columns:
            factors = writer.let(f"load {vector}, ptr {right}, {align}")
        else:
            factors = writer.let(
                f"call {vector} @llvm.masked.load(ptr {align} {right}, {mask}, {vector} zeroinitializer)"
            )
        for row, total in enumerate(totals):
            factor = writer.splat(
                writer.let(f"load {element}, ptr {moved(left, row, '%left_row')}"), dtype, width
            )
            operands = (
                f"{vector} {factor}, {vector} {factors}, {vector} {writer.let(f'load {vector}, ptr {total}')}"
            )
            updated = writer.let(f"call {vector} @llvm.fma({operands})")
            writer.do(f"store {vector} {updated}, ptr {total}")

    add_terms(0, "%left", "%right")
    for row, total in enumerate(totals):
        result, target = writer.let(f"load {vector}, ptr {total}"), moved("%out", row, "%out_row")
        if width == columns:
            writer.do(f"store {vector} {result}, ptr {target}, {align}")
        else:
            writer.do(f"call void @llvm.masked.store({vector} {result}, ptr {align} {target}, {mask})")
    sizes = "".join(f", i64 %steps{level}, i64 %left{level}, i64 %right{level}" for level in range(levels))
    head = f"(ptr %out, ptr %left, ptr %right, i64 %out_row, i64 %left_row{sizes}) nounwind {{"
    return "\n".join([head, *writer.lines, "  ret void", "}"])
