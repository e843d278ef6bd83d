"""Runs the LLVM text of kernels on this CPU. It tests what the interpreter does not see: the emitter.

The threads of a block are coroutines of the C library, which take turns from one barrier to the next.
"""

import ctypes
import re

import llvmlite.binding as llvm
import numpy as np

from pullback.backends.cuda.kernels import Shuffle
from pullback.compiler.statements import descendants

MOST_THREADS, CONTEXT_BYTES, STACK_BYTES = 256, 8192, 1 << 18
# A `ucontext_t` of Linux has its stack at byte 16 and the stack's size at 32. It only starts a coroutine:
# later switches are jumps, which make no system call.
MACHINERY = f"""
@tid = global i32 0
@ctaid = global i32 0
@words = global ptr null
@is_done = global i1 false
@slots = global [{MOST_THREADS} x i32] zeroinitializer
@contexts = global [{MOST_THREADS + 1} x [{CONTEXT_BYTES} x i8]] zeroinitializer, align 64
@entry = global ptr null
declare i32 @getcontext(ptr)
declare void @makecontext(ptr, ptr, i32, ...)
declare i32 @setcontext(ptr)
declare i32 @_setjmp(ptr) returns_twice
declare void @_longjmp(ptr, i32)
define void @leave(i32 %from, ptr %by, i32 %to) noinline {{
  %own = getelementptr [{CONTEXT_BYTES} x i8], ptr @contexts, i32 %from
  %other = getelementptr [{CONTEXT_BYTES} x i8], ptr @contexts, i32 %to
  %mark = call i32 @_setjmp(ptr %own) returns_twice
  %is_back = icmp ne i32 %mark, 0
  br i1 %is_back, label %end, label %away
away:
  call void %by(ptr %other, i32 1)
  unreachable
end:
  ret void
}}
define void @barrier(i32 %number) {{
  %thread = load i32, ptr @tid
  call void @leave(i32 %thread, ptr @_longjmp, i32 {MOST_THREADS})
  ret void
}}
define i32 @shuffle(i32 %mask, i32 %word, i32 %distance, i32 %last) {{
  %thread = load i32, ptr @tid
  %own = getelementptr i32, ptr @slots, i32 %thread
  store i32 %word, ptr %own
  call void @barrier(i32 0)
  %lane = urem i32 %thread, 32
  %sender = add i32 %lane, %distance
  %exists = icmp ule i32 %sender, %last
  %further = getelementptr i32, ptr %own, i32 %distance
  %source = select i1 %exists, ptr %further, ptr %own
  %result = load i32, ptr %source
  call void @barrier(i32 0)
  ret i32 %result
}}
define void @serve() {{
  br label %again
again:
  call void @barrier(i32 0)
  call void @run()
  br label %again
}}
define void @run() {{
  %entry = load ptr, ptr @entry
  call void %entry()
  store i1 true, ptr @is_done
  ret void
}}
define void @start(ptr %stack, i32 %thread) {{
  %own = getelementptr [{CONTEXT_BYTES} x i8], ptr @contexts, i32 %thread
  call i32 @getcontext(ptr %own)
  %at16 = getelementptr i8, ptr %own, i32 16
  %at32 = getelementptr i8, ptr %own, i32 32
  store ptr %stack, ptr %at16
  store i64 {STACK_BYTES}, ptr %at32
  call void (ptr, ptr, i32, ...) @makecontext(ptr %own, ptr @serve, i32 0)
  store i32 %thread, ptr @tid
  call void @leave(i32 {MOST_THREADS}, ptr @setcontext, i32 %thread)
  ret void
}}
define void @resume(i32 %thread) {{
  call void @leave(i32 {MOST_THREADS}, ptr @_longjmp, i32 %thread)
  ret void
}}
define void @run_block(ptr %entry, ptr %words, i32 %block, i32 %threads, i1 %waits) {{
head:
  store ptr %entry, ptr @entry
  store ptr %words, ptr @words
  store i32 %block, ptr @ctaid
  store i1 false, ptr @is_done
  %action = select i1 %waits, ptr @resume, ptr @run
  br label %turn
turn:
  %thread = phi i32 [0, %head], [%next, %turn]
  store i32 %thread, ptr @tid
  call void %action(i32 %thread)
  %later = add i32 %thread, 1
  %next = urem i32 %later, %threads
  %was_last = icmp eq i32 %next, 0
  %is_done = load i1, ptr @is_done
  %stops = and i1 %was_last, %is_done
  br i1 %stops, label %end, label %turn
end:
  ret void
}}
"""
FOR_THE_CPU = {
    r"call range\(.*\) i32 @llvm.nvvm.read.ptx.sreg.(\w+).x\(\)": r"load i32, ptr @\1",
    r"addrspacecast ptr addrspace\(3\) (\S+) to ptr": r"getelementptr i8, ptr \1, i64 0",
    r"internal addrspace\(3\) |ptx_kernel ": "",
    r"llvm.nvvm.barrier.cta.sync.aligned.all": "barrier",
    r"llvm.nvvm.shfl.sync.down.i32": "shuffle",
}


def entry_text(text, number):
    parameters = re.search(rf"@kernel{number}\((.*?)\)", text)[1]
    kinds = re.findall(r"ptr|i64", parameters)
    lines = [f"define void @entry{number}() {{", "%words = load ptr, ptr @words"]
    for at, kind in enumerate(kinds):
        lines += [f"%at{at} = getelementptr i64, ptr %words, i32 {at}", f"%x{at} = load {kind}, ptr %at{at}"]
    arguments = ", ".join(f"{kind} %x{at}" for at, kind in enumerate(kinds))
    lines += [f"call void @kernel{number}({arguments})", "ret void", "}"]
    return "\n".join(lines)


def load(text, launches):
    """Return a function for each kernel, which takes the words of its parameters."""
    for pattern, replacement in FOR_THE_CPU.items():
        text = re.sub(pattern, replacement, text)
    module = llvm.parse_assembly(
        "\n".join([text, MACHINERY, *[entry_text(text, at) for at in range(len(launches))]])
    )
    target = llvm.Target.from_default_triple()
    engine = llvm.create_mcjit_compiler(module, target.create_target_machine(llvm.get_host_cpu_name(), opt=1))
    engine.finalize_object()
    address, integer = engine.get_function_address, ctypes.c_int
    stacks = np.empty((max([each.threads for each in launches]), STACK_BYTES), np.uint8)
    for thread, stack in enumerate(stacks):
        ctypes.CFUNCTYPE(None, ctypes.c_void_p, integer)(address("start"))(stack.ctypes.data, thread)
    run_block = ctypes.CFUNCTYPE(None, *[ctypes.c_void_p] * 2, *[integer] * 3)(address("run_block"))

    def kernel(number, launch):
        waits = launch.cooperates or any(isinstance(x, Shuffle) for x in descendants(launch.body))

        def run(words, _kept_alive=stacks):
            entry, words = address(f"entry{number}"), (ctypes.c_uint64 * len(words))(*words)
            for block in reversed(range(launch.blocks)):
                run_block(entry, words, block, launch.threads, waits)

        return run

    return [kernel(*each) for each in enumerate(launches)]
