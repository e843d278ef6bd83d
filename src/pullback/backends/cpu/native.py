"""The processor, and the steps from LLVM's text to code in memory. LLVM loads when it is first needed."""

import ctypes
import importlib
import os
import threading
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from functools import cache, partial
from typing import Any, NamedTuple

from pullback.backends.cache import keep, key_of, look_up
from pullback.compiler.builder import Machine
from pullback.compiler.printing import show
from pullback.core.config import settings
from pullback.core.forking import held_across_forks


def _call_locked(function: Any, *args: Any, **options: Any) -> Any:
    """Call a function of llvmlite's library. Its own way can leave the lock held for good after Ctrl-C."""
    lock = function._lock
    with lock._lock:  # Written in C, so that no signal's handler can run half way through.
        for on_acquiring, _ in lock._cblist:
            on_acquiring()
        try:
            return function._cfn(*args, **options)
        finally:
            for _, on_releasing in lock._cblist:
                on_releasing()


@cache
def load_llvm() -> Any:
    """Return llvmlite's binding, ready for this processor."""
    llvm = importlib.import_module("llvmlite.binding")
    # Any thread may hold llvmlite's lock, since dropping a function frees its code.
    held_across_forks(llvm.ffi.lib._lock._lock)
    llvm.ffi._lib_fn_wrapper.__call__ = _call_locked
    llvm.initialize_native_target()
    llvm.initialize_native_asmprinter()
    return llvm


class Processor(NamedTuple):
    """A model of processor and its features, by LLVM's names."""

    name: str
    features: str

    def has(self, feature: str) -> bool:
        return f"+{feature}," in self.features + ","

    @property
    def machine(self) -> Machine:
        if self.has("avx512f"):
            return Machine(64, 32)
        return Machine(32, 16) if self.has("avx2") else Machine(16, 16 if self.has("sse2") else 32)


# The x86 models that `PULLBACK_CPU` may name, with the features that the compiler asks about.
_MODELS = {
    "x86-64-v2": "+sse2",
    "x86-64-v3": "+sse2,+avx2,+fma",
    "haswell": "+sse2,+avx2,+fma",
    "x86-64-v4": "+sse2,+avx2,+fma,+avx512f",
}


@cache
def _host() -> Processor:
    return Processor(load_llvm().get_host_cpu_name(), load_llvm().get_host_cpu_features().flatten())


def processor() -> Processor:
    """Return the processor to compile for: this one, or the older model that `PULLBACK_CPU` names."""
    name = os.environ.get("PULLBACK_CPU")
    if not name:
        return _host()
    available = [
        model for model, features in _MODELS.items() if all(_host().has(x[1:]) for x in features.split(","))
    ]
    if name not in available:
        raise ValueError(
            f"PULLBACK_CPU is {name!r}, but this processor can run only its own code "
            f"and that for {available}."
        )
    return Processor(name, _MODELS[name])


@cache
def _target_machine(target: Processor, level: int, slot: int) -> Any:
    """Return the code generator for one of the modules that are compiled at once, which cannot share one."""
    triple = load_llvm().Target.from_default_triple()
    return triple.create_target_machine(
        target.name, target.features, opt=level, reloc="pic", codemodel="small"
    )


def side_by_side(tasks: Sequence[Callable[[], Any]]) -> list[Any]:
    """Return the results of tasks that use llvmlite, none of which runs on the main thread.

    Signals' handlers run there. Ctrl-C would have to wait for LLVM, or could make llvmlite free memory twice.
    """
    results: list[Any] = [None] * len(tasks)

    def work(slot: int) -> None:
        try:
            results[slot] = tasks[slot]()
        except Exception as error:
            results[slot] = error

    threads = [threading.Thread(target=work, args=[slot]) for slot in range(len(tasks))]
    for thread in threads:
        thread.start()
    for thread in threads:
        thread.join()
    for result in results:
        if isinstance(result, Exception):
            raise result
    return results


def object_codes(modules: Sequence[tuple[str, int]], target: Processor, as_text: bool = False) -> list[bytes]:
    """Return the machine code of modules, each with its level of optimisation, compiled side by side."""
    verifies = settings.enable_checks  # Settings belong to this thread.
    tasks = [
        partial(_object_code, text, _target_machine(target, level, slot), verifies, as_text)
        for slot, (text, level) in enumerate(modules)
    ]
    try:
        return side_by_side(tasks)
    except BaseException:  # After Ctrl-C, a thread may still be using its machine.
        _target_machine.cache_clear()
        raise


def kept_codes(texts: Sequence[str], level: int, others: Sequence[tuple[str, int]] = ()) -> list[bytes]:
    """Return the code of modules that are kept in the cache by their text, and then that of `others`."""
    target = processor()
    keys = {text: key_of(text, str(level), *target) for text in texts}
    codes = {text: look_up(key) for text, key in keys.items()}
    missing = [text for text in texts if not codes[text]]
    if others:
        show("assembly", lambda: b"\n".join(object_codes(others, target, as_text=True)).decode())
    made = object_codes([*others, *[(text, level) for text in missing]], target)
    codes.update({text: keep(keys[text], code) for text, code in zip(missing, made[len(others) :])})
    return [*filter(None, codes.values()), *made[: len(others)]]


@contextmanager
def optimised(text: str, machine: Any, verifies: bool, level: int = 0) -> Iterator[Any]:
    """Give the module of a text after LLVM's passes, which at level 0 only put stack slots in registers."""
    llvm = load_llvm()
    # A context never gives memory back, so each module gets its own.
    with llvm.create_context() as context, llvm.parse_assembly(text, context) as module:
        module.triple, module.data_layout = machine.triple, str(machine.target_data)
        if verifies:
            module.verify()
        # llvmlite loses 1.5 kB with each builder, but a used one holds dead pointers and cannot be kept.
        builder = llvm.create_pass_builder(machine, llvm.create_pipeline_tuning_options(level or 2))
        with builder.getModulePassManager() if level else llvm.create_new_module_pass_manager() as passes:
            passes.add_sroa_pass()
            passes.run(module, builder)
            llvm.ffi.lib.LLVMPY_DisposeNewModulePassManger(passes)  # Closing it would not free it.
            passes.detach()
        yield module


def _object_code(text: str, machine: Any, verifies: bool, as_text: bool) -> bytes:
    llvm = load_llvm()
    library = llvm.ffi.lib
    with optimised(text, machine, verifies) as module:
        # llvmlite holds one lock around every call. Work on separate contexts needs none, so this goes past
        # it.
        with llvm.ffi.OutputString() as message:
            buffer = library.LLVMPY_TargetMachineEmitToMemory._cfn(machine, module, int(not as_text), message)
            if not buffer:
                raise RuntimeError(f"LLVM could not compile a program: {message}")
        code = ctypes.string_at(library.LLVMPY_GetBufferStart(buffer), library.LLVMPY_GetBufferSize(buffer))
        library.LLVMPY_DisposeMemoryBuffer(buffer)
        return code


class Library:
    """Object code in memory. It is freed with this object."""

    def __init__(self, codes: Sequence[bytes], imports: Mapping[str, int], exports: Sequence[str]) -> None:
        side_by_side([partial(self._link, load_llvm(), codes, imports, exports)])

    def _link(
        self, llvm: Any, codes: Sequence[bytes], imports: Mapping[str, int], exports: Sequence[str]
    ) -> None:
        builder = llvm.JITLibraryBuilder().add_current_process()
        for code in codes:
            builder.add_object_img(code)
        for name, address in imports.items():
            builder.import_symbol(name, address)
        for name in exports:
            builder.export_symbol(name)
        # One that several libraries share would keep growing after they are gone.
        engine = llvm.create_lljit_compiler()
        self._tracker = builder.link(engine, "pullback")
        self._tracker.engine = engine  # It has to outlive the tracker.
        self.addresses: dict[str, int] = {name: self._tracker[name] for name in exports}
