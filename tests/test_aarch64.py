"""LLVM turns our text into object code for 64-bit ARM. The code is not run."""

import pickle

import llvmlite.binding as llvm
import pytest
from transform_checks import normal

import pullback
import pullback.numpy as jnp
from pullback import lax
from pullback.backends.cpu import boundary, compilation, native, services

ARM = native.Processor("neoverse-n1", "+neon,+fp-armv8")
# The number that stands for AArch64 at byte 18 of an ELF file.
ELF_MACHINE = 183


class Emitted(Exception):
    """Carries object code out of a call, before it would be loaded."""


@pytest.fixture(autouse=True)
def cross_compiling(monkeypatch):
    def target_machine(target, level, slot):
        triple = llvm.Target.from_triple("aarch64-unknown-linux-gnu")
        return triple.create_target_machine(*target, opt=level, reloc="pic", codemodel="small")

    def stop(entry, symbols):
        raise Emitted(pickle.loads(entry)[-1])

    llvm.initialize_all_targets()
    llvm.initialize_all_asmprinters()
    monkeypatch.delenv("PULLBACK_CPU", raising=False)
    monkeypatch.setattr(native, "_host", lambda: ARM)
    monkeypatch.setattr(native, "_target_machine", target_machine)
    monkeypatch.setattr(compilation, "Loaded", stop)


def assert_is_arm_code(codes):
    assert {(code[:4], code[18]) for code in codes} == {(b"\x7fELF", ELF_MACHINE)}


PROGRAMS = {
    "elementary functions": lambda x: jnp.tanh(x) * jnp.sin(x) + jnp.log(x) ** x,
    "softmax": pullback.nn.softmax,
    "matrix product": lambda x: x @ x.T,
    "transposition": lambda x: x.T + 1,
    "gather and scatter": lambda x: x.at[x[:, 0].astype(int)].add(x[:, x[0].astype(int)]),
    "while loop": lambda x: lax.while_loop(lambda y: y.sum() < 9, lambda y: y.at[1:].set(y[:-1] + 1), x),
    "half precision": lambda x: (x.astype(jnp.float16) * 3, x.astype(jnp.bfloat16) * 3),
    "random numbers": lambda x: pullback.random.normal(pullback.random.key(x.argmax()), x.shape),
}


@pytest.mark.parametrize("name", PROGRAMS)
def test_a_program(name):
    with pytest.raises(Emitted) as emitted:
        pullback.jit(lambda x: PROGRAMS[name](x))(normal(301, 263))
    assert_is_arm_code(*emitted.value.args)


def test_the_call_boundary_and_the_thread_pool():
    assert_is_arm_code(native.object_codes([(boundary._text(), 0), (services.services_text(), 0)], ARM))
