"""Runs a launch of the scheduled IR in NumPy, all threads of the grid at once, and reports races.

Two threads race if one writes an element that the other touches, unless they are in one block and a barrier
lies between. A value is an array with an element for each thread that is at the statement.
"""

import ctypes
from math import prod

import numpy as np
from expression_interpreter import compute, convert, evaluate

from pullback.backends.cuda.kernels import WARP, Barrier, Shuffle, Spread
from pullback.compiler import expression, index, scalar
from pullback.compiler.graph import Tensor
from pullback.compiler.statements import Loop, Store, Switch, While

NOBODY = -1


class Race(AssertionError):
    pass


class Memory:
    """The elements of a storage, with a part for each `group` of threads, and who has touched each."""

    def __init__(self, elements, size, group):
        self.elements, self.size, self.group = elements, size, group
        # The thread and its block's count of barriers, for the last write and for two reads.
        self.writes, *self.reads = np.full((3, 2, len(elements)), NOBODY, np.int32)


class Grid:
    def __init__(self, launch, words):
        self.launch, total = launch, launch.blocks * launch.threads
        numbers, self.barriers = np.arange(total), np.zeros(launch.blocks, int)
        self.variables = {"block": numbers // launch.threads, "thread": numbers % launch.threads}
        self.memories, self.written = {}, launch.writes | {*launch.shared}
        for each, word in zip(launch.parameters, words):
            if isinstance(each, Tensor):
                elements = np.frombuffer((ctypes.c_char * each.nbytes).from_address(word), each.dtype)
                self.memories[each] = Memory(elements, each.size, total)
            else:
                self.variables[each.attribute] = np.full(total, word)
        for tensors, group in ((launch.shared, launch.threads), (launch.private, 1)):
            for each in tensors:
                litter = np.ones(prod([total // group, each.size]), each.dtype)
                self.memories[each] = Memory(litter, each.size, group)

    def run(self):
        with np.errstate(all="ignore"):
            self.statements(self.launch.body, np.arange(self.launch.blocks * self.launch.threads))

    def places(self, tensor, offsets, threads, is_write):
        memory = self.memories[tensor.storage]
        is_inside = (offsets >= 0) & (offsets < tensor.size)
        assert is_inside.all() or not is_write, "a store is out of bounds"
        places = threads // memory.group * memory.size + offsets.clip(0, tensor.size - 1)
        if tensor.storage in self.written:
            self.note(memory, places[is_inside], threads[is_inside], is_write)
        return memory.elements, places

    def note(self, memory, places, threads, is_write):
        blocks = threads // self.launch.threads
        own = np.array([threads, self.barriers[blocks]])

        def check(log):
            others, barriers = log[:, places]
            is_ordered = (others // self.launch.threads == blocks) & (barriers < own[1])
            if not (is_fine := (others == NOBODY) | (others == threads) | is_ordered).all():
                at = np.argmin(is_fine)
                raise Race(f"threads {threads[at]} and {others[at]} race for the element {places[at]}")

        check(memory.writes)
        if is_write:
            memory.writes[:, places] = own
            for log in (memory.writes, *memory.reads):
                check(log)
        else:  # Of threads that read one element at once, the first and the last are kept.
            memory.reads[0][:, places], memory.reads[1][:, places[::-1]] = own, own[:, ::-1]

    def value(self, root, threads):
        """A load counts only for the threads that select its value."""
        known = {}
        for expr in (parts := expression.walk([root])):
            known[expr] = self.operation(expr, [known[arg] for arg in expr.args], threads)
        needed = {root: np.ones(len(threads), bool)}
        for expr in reversed(parts):
            masks = [needed[expr]] * len(expr.args)
            if expr.op in ("select", "rarely"):
                masks[1:] = masks[0] & known[expr.args[0]], masks[0] & ~known[expr.args[0]]
            needed |= {arg: False for arg in expr.args if arg not in needed}
            for arg, mask in zip(expr.args, masks):
                needed[arg] = needed[arg] | mask
            if expr.op == "load":
                self.places(expr.attribute, known[expr.args[0]][masks[0]], threads[masks[0]], False)
        return known[root]

    def operation(self, expr, args, threads):
        dtype = np.dtype(int) if expr.dtype is expression.INDEX else expr.dtype
        match expr.op:
            case "variable":
                return self.variables[expr.attribute][threads]
            case "constant":
                return np.full(len(threads), expr.attribute, dtype)
            case "load":
                memory, last = self.memories[expr.attribute.storage], expr.attribute.size - 1
                return memory.elements[threads // memory.group * memory.size + args[0].clip(0, last)]
            case "sum":
                terms, shift = index.split(expr)
                return sum((terms[atom] * x for atom, x in zip(expr.args, args)), shift)
            case "floordiv" | "mod":
                return divmod(*args)[expr.op == "mod"]
            case "convert":
                return convert(args[0], dtype)
            case op if op in scalar.REAL_DEFINITIONS:
                return evaluate(op, *args)
        return compute(expr, args)

    def statements(self, statements, threads):
        for statement in statements if len(threads) else ():
            self.statement(statement, threads)

    def scalar(self, tensor, threads):
        elements, places = self.places(tensor, np.zeros_like(threads), threads, False)
        return elements[places]

    def statement(self, statement, threads):
        match statement:
            case Store(tensor, offset, value, guard, combine):
                if len(threads := threads[self.value(guard, threads)]):
                    result = self.value(value, threads)
                    elements, places = self.places(tensor, self.value(offset, threads), threads, True)
                    elements[places] = evaluate(combine, elements[places], result) if combine else result
            case Loop(variable, body):
                self.count(variable, 0, 1, body, threads)
            case Spread(variable, first, step, body):
                self.count(variable, self.value(first, threads), step, body, threads)
            case While(flag, body):
                while len(threads := threads[self.scalar(flag, threads)]):
                    self.statements(body, threads)
            case Switch(selector, branches):
                chosen = np.minimum(self.scalar(selector, threads).astype(np.uint32), len(branches) - 1)
                for number, branch in enumerate(branches):
                    self.statements(branch, threads[chosen == number])
            case Shuffle(target, source, distance):
                assert set(np.bincount(threads // WARP)) <= {0, WARP}, "only part of a warp shuffles"
                senders = np.where(threads % WARP + distance < WARP, threads + distance, threads)
                self.memories[target].elements[threads] = self.memories[source].elements[senders]
            case _:
                assert isinstance(statement, Barrier)
                blocks, arrivals = np.unique(threads // self.launch.threads, return_counts=True)
                assert (arrivals == self.launch.threads).all(), "only part of a block reaches a barrier"
                self.barriers[blocks] += 1

    def count(self, variable, first, step, body, threads):
        outer = self.variables.get(variable.attribute)
        self.variables[variable.attribute] = counters = np.zeros_like(self.variables["thread"])
        counters[threads] = first
        while len(threads := threads[counters[threads] < index.extent(variable)]):
            self.statements(body, threads)
            counters[threads] += step
        self.variables[variable.attribute] = outer


def load(text, launches):
    """Return a function for each kernel, which takes the words of its parameters."""
    return [lambda words, launch=launch: Grid(launch, words).run() for launch in launches]
