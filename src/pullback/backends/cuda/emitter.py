"""Writes kernels as LLVM functions for NVPTX. Each statement stands alone: LLVM's passes hoist and share."""

from collections.abc import Callable, Sequence

from pullback.backends.cuda.kernels import Barrier, Launch, Shuffle, Spread
from pullback.backends.evaluation import Evaluator, components, from_components
from pullback.backends.scopes import Value
from pullback.backends.text import memory_dtype, type_of
from pullback.compiler import index, scalar
from pullback.compiler.elementary import long_reductions
from pullback.compiler.expression import Expr
from pullback.compiler.graph import Tensor
from pullback.compiler.statements import Loop, Statement, Store, Switch, While
from pullback.core import dtypes
from pullback.core.dtypes import BOOL, INT32, INT64, UINT8, DType


class Module:
    """The functions of one program. Equal kernels are defined once."""

    def __init__(self) -> None:
        self.kernels: dict[str, int] = {}
        self._definitions: dict[str, str] = {}

    def kernel(self, launch: Launch) -> int:
        """Return the number of a launch's kernel, which is named `kernel0` and so on."""
        text = _Kernel(self, launch).text()
        return self.kernels.setdefault(text, len(self.kernels))

    def function(
        self, op: str, dtype: DType, arity: int, definition: Callable[..., Expr], inlines: bool
    ) -> str:
        """Return the name of the function for an operation."""
        if (name := f"{op}_{dtype}") not in self._definitions:
            writer, kind = _Mathematics(self), type_of(dtype)
            result = writer.value(
                definition(*[writer.opaque(Value(f"%x{at}", dtype, 1, 0)) for at in range(arity)])
            )
            parameters = ", ".join(f"{kind} %x{at}" for at in range(arity))
            head = f"define internal {kind} @{name}({parameters}) nounwind{' noinline' * (not inlines)} {{"
            lines = [head, *writer.prologue, *writer.scopes[0].lines, f"  ret {kind} {result.text}", "}"]
            self._definitions[name] = "\n".join(lines)
        return name

    def text(self) -> str:
        kernels = [text.replace("@KERNEL", f"@kernel{number}") for text, number in self.kernels.items()]
        return "\n\n".join([*self._definitions.values(), *kernels])


class _Mathematics(Evaluator):
    def __init__(self, module: Module) -> None:
        super().__init__()
        self.module = module

    def _call(self, op: str, expr: Expr, definition: Callable[..., Expr], inlines: bool) -> Value:
        name = self.module.function(op, expr.dtype, len(expr.args), definition, inlines)
        operands, operations, depth = self._prepare(expr.args, expr)
        typed = ", ".join([f"{operations.type} {x}" for x in operands])
        return Value(self.let(f"call {operations.type} @{name}({typed})"), expr.dtype, 1, depth)

    def defined(self, expr: Expr) -> Value:
        return self._call(expr.op, expr, scalar.REAL_DEFINITIONS[expr.op], True)

    def _evaluate(self, expr: Expr) -> Value:
        # There is no C library, and NVPTX's own remainder is not exact.
        if expr.op == "library":
            name = expr.attribute
            return self._call(f"huge_{name}", expr, lambda x: long_reductions.circular(name, x), False)
        if expr.op == "rem" and expr.dtype in dtypes.FLOATING:
            return self._call("long_remainder", expr, long_reductions.remainder, False)
        return super()._evaluate(expr)


class _Kernel(_Mathematics):
    def __init__(self, module: Module, launch: Launch) -> None:
        super().__init__(module)
        self.launch, self.globals = launch, list[str]()
        self.names: dict[Tensor | Expr, str] = {each: f"%p{at}" for at, each in enumerate(launch.parameters)}
        for tensor in launch.private:
            self.names[tensor] = self.in_prologue(f"alloca {_array_type(tensor)}")
        for at, tensor in enumerate(launch.shared):
            name = f"@KERNEL_shared{at}"
            self.globals.append(f"{name} = internal addrspace(3) global {_array_type(tensor)} undef, align 8")
            self.names[tensor] = self.in_prologue(f"addrspacecast ptr addrspace(3) {name} to ptr")

    def text(self) -> str:
        launch = self.launch
        self._statements(launch.body)
        # LLVM would take it that not even a barrier changes what such a pointer leads to.
        pointer = "ptr" if launch.cooperates else "ptr noalias"
        parameters = [
            f"{pointer if isinstance(x, Tensor) else 'i64'} {self.names[x]}" for x in launch.parameters
        ]
        attributes = f'nounwind "nvvm.maxntid"="{launch.threads}"'
        head = f"define ptx_kernel void @KERNEL({', '.join(parameters)}) {attributes} {{"
        return "\n".join([*self.globals, head, *self.prologue, *self.scopes[0].lines, "  ret void", "}"])

    def outer_variable(self, variable: Expr) -> Value:
        if variable in self.names:
            return Value(self.names[variable], INT64, 1, 0)
        register = {"block": "ctaid", "thread": "tid"}[variable.attribute]
        number = self.in_prologue(
            f"call range(i32 0, {index.extent(variable)}) i32 @llvm.nvvm.read.ptx.sreg.{register}.x()"
        )
        return Value(self.in_prologue(f"zext i32 {number} to i64"), INT64, 1, 0)

    def _address(self, tensor: Tensor, offset: Expr, component: int) -> str:
        place = self.value(offset * 2 + component if tensor.dtype in dtypes.COMPLEX else offset).text
        self.here()
        return self.let(
            f"getelementptr {type_of(memory_dtype(tensor))}, ptr {self.names[tensor.storage]}, i64 {place}"
        )

    def load(self, load: Expr, component: int) -> Value:
        tensor, offset = load.attribute, load.args[0]
        offset = offset if index.is_within(offset, tensor.size) else scalar.clamp(offset, 0, tensor.size - 1)
        text = self.let(
            f"load {type_of(memory_dtype(tensor))}, ptr {self._address(tensor, offset, component)}"
        )
        text = self.let(f"icmp ne i8 {text}, 0") if tensor.dtype is BOOL else text
        return Value(text, dtypes.real_dtype(tensor.dtype), 1, self.here())

    def _put(self, tensor: Tensor, offset: Expr, value: Expr) -> None:
        parts = components(scalar.convert(value, UINT8) if value.dtype is BOOL else value)
        places = [(self.value(part).text, self._address(tensor, offset, at)) for at, part in enumerate(parts)]
        for text, address in places:
            self.do(f"store {type_of(memory_dtype(tensor))} {text}, ptr {address}")

    def _now(self, expr: Expr) -> str:
        """Return a value that no later statement may take for its own."""
        with self.scope([]):
            return self.value(expr).text

    def _statements(self, statements: Sequence[Statement]) -> None:
        for statement in statements:
            with self.scope([]):
                self._statement(statement)

    def _statement(self, statement: Statement) -> None:
        zero = index.index(0)
        if isinstance(statement, Store):
            tensor, offset, value = statement.tensor, statement.offset, statement.value
            value = (
                scalar.apply(statement.combine, tensor.load(offset), value) if statement.combine else value
            )
            with (
                self.scope([])
                if statement.guard is scalar.all_of()
                else self.when(self._now(statement.guard))
            ):
                self._put(tensor, offset, value)
        elif isinstance(statement, Loop | Spread):
            first, step = (statement.first, statement.step) if isinstance(statement, Spread) else (zero, 1)
            begin, end = self._now(first), index.extent(statement.variable)
            with (
                self.when(self.let(f"icmp slt i64 {begin}, {end}")),
                self.counting(begin, str(end), step) as counter,
            ):
                self.remember(statement.variable, Value(counter, INT64, 1, self.here()))
                self._statements(statement.body)
        elif isinstance(statement, While):
            self.do(f"br label %{(name := self.fresh('while'))}")
            self.label(name)
            with self.when(self._now(statement.flag.load(zero))):
                self._statements(statement.body)
                self.do(f"br label %{name}")
                self.label(f"{name}.unreached")
        elif isinstance(statement, Switch):
            selector = self._now(scalar.convert(statement.selector.load(zero), INT32))
            self.switch(selector, statement.branches, self._statements)
        elif isinstance(statement, Shuffle):
            parts = [
                self._shuffled(part, statement.distance) for part in components(statement.source.load(zero))
            ]
            self._put(statement.target, zero, from_components(parts))
        else:
            assert isinstance(statement, Barrier)
            self.do("call void @llvm.nvvm.barrier.cta.sync.aligned.all(i32 0)")

    def _shuffled(self, value: Expr, distance: int) -> Expr:
        """A shuffle moves 32 bits."""
        unsigned = value if value.dtype is BOOL else scalar.bitcast(value, dtypes.unsigned_dtype(value.dtype))
        wide, result = scalar.convert(unsigned, dtypes.UINT64), None
        for shift in range(0, 8 * value.dtype.itemsize, 32):
            word = self.value(scalar.convert(wide >> shift, dtypes.UINT32)).text
            self.here()
            moved = self.let(
                f"call i32 @llvm.nvvm.shfl.sync.down.i32(i32 -1, i32 {word}, i32 {distance}, i32 31)"
            )
            part = (
                scalar.convert(self.opaque(Value(moved, dtypes.UINT32, 1, self.here())), dtypes.UINT64)
                << shift
            )
            result = part if result is None else result | part
        assert result is not None
        return scalar.bitcast(scalar.convert(result, unsigned.dtype), value.dtype)


def _array_type(tensor: Tensor) -> str:
    unit = memory_dtype(tensor)
    return f"[{tensor.nbytes // unit.itemsize} x {type_of(unit)}]"
