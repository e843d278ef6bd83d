"""Tracebacks show the user's frames and end at the user's line, however the error is reported."""

import dataclasses
import os
import subprocess
import sys
import traceback

import numpy as np
import pytest

import pullback as jax
import pullback.numpy as jnp
from pullback import grad, jit, lax, vmap
from pullback.core import source
from pullback.core.config import override
from pullback.core.primitive import Primitive
from pullback.core.tracebacks import NOTE, UnfilteredStackTrace

X = jnp.arange(3.0)


def wrong(x):
    return x.reshape(2, 2)


def raised(function, *args):
    try:
        function(*args)
    except Exception as error:
        return error
    raise AssertionError("It did not raise.")


def names(error):
    return [frame.name for frame in traceback.extract_tb(error.__traceback__)]


def shows_our_frames(error):
    return f'File "{source.PACKAGE_FOLDER}' in "".join(traceback.format_exception(error))


TRANSFORMED = {
    "jit": jit(wrong),
    "grad": grad(wrong),
    "value_and_grad": jax.value_and_grad(wrong),
    "hessian": jax.hessian(wrong),
    "jacrev": jax.jacrev(wrong),
    "vmap": vmap(wrong),
    "stack": jit(vmap(grad(jax.checkpoint(wrong)))),
    "make_jaxpr": jax.make_jaxpr(wrong),
    "lower": jit(wrong).lower,
    "eval_shape": lambda x: jax.eval_shape(wrong, x),
    "jvp": lambda x: jax.jvp(wrong, (x,), (x,)),
    "vjp": lambda x: jax.vjp(wrong, x),
    "scan": lambda x: lax.scan(lambda carry, _: (wrong(carry), None), x, x),
    "map": lambda x: lax.map(wrong, x),
    "while_loop": lambda x: lax.while_loop(jnp.any, wrong, x),
    "fori_loop": lambda x: lax.fori_loop(0, 2, lambda _, x: wrong(x), x),
    "cond": lambda x: lax.cond(True, wrong, wrong, x),
}


@pytest.mark.parametrize("function", TRANSFORMED.values(), ids=TRANSFORMED)
def test_a_caught_error_has_only_the_users_frames(function):
    error = raised(function, X)
    assert type(error) is TypeError
    assert [name for name in names(error) if name != "<lambda>"] == ["raised", "wrong"]
    assert error.__notes__ == [NOTE]


@pytest.mark.parametrize(
    "function",
    [lambda: X + X[1:], lambda: [1] * X, lambda: X @ X[1:], lambda: X[3], lambda: jnp.sin([1.0])],
)
def test_so_has_one_from_an_operator_or_an_elementwise_function(function):
    assert names(raised(function)) == ["raised", "<lambda>"]


def test_users_frames_between_transformations_stay_in_order():
    def middle(x):
        return grad(wrong)(x)

    def outer(x):
        return vmap(middle)(x)

    error = raised(jit(outer), X)
    assert names(error) == ["raised", "outer", "middle", "wrong"]
    assert traceback.extract_tb(error.__traceback__)[-1].line == "return x.reshape(2, 2)"


def test_numpys_frames_go_only_where_they_lead_to_ours():
    assert names(raised(jit(lambda x: np.linalg.norm(x)), X)) == ["raised", "<lambda>"]
    assert "inv" in names(raised(jit(lambda x: np.linalg.inv(np.zeros((2, 2)))), X))


def test_chained_and_grouped_errors_lose_our_frames_too():
    def chained(x):
        try:
            wrong(x)
        except TypeError as error:
            raise ExceptionGroup("several", [raised(wrong, x)]) from error

    error = raised(jit(chained), X)
    assert names(error.__cause__) == ["chained", "wrong"]
    assert names(error.exceptions[0]) == ["raised", "wrong"]
    assert not shows_our_frames(error)


def test_an_error_in_a_callback_keeps_the_callbacks_frame():
    error = raised(jit(lambda x: jax.pure_callback(wrong, x, x)), X)
    assert names(error.__cause__) == ["wrong"]
    assert not shows_our_frames(error)


def test_the_users_own_assertions_and_frozen_exceptions_pass_through():
    @dataclasses.dataclass(frozen=True)
    class Frozen(Exception):
        pass

    def fail(error):
        raise error

    for error in AssertionError(), Frozen():
        assert raised(vmap(lambda x, error=error: fail(error)), X) is error
        assert names(error) == ["raised", "<lambda>", "fail"]


@pytest.mark.parametrize(
    ("file", "statement"),
    [("compiler/planted.py", "raise ValueError"), ("planted.py", "assert False"), ("planted.py", "{}[0]")],
)
def test_a_fault_of_our_own_keeps_its_frames(file, statement):
    scope = {}
    exec(compile(f"def planted(x):\n    {statement}", source.PACKAGE_FOLDER + file, "exec"), scope)
    faulty = Primitive("faulty")
    faulty.def_abstract_eval(scope["planted"])
    error = raised(jit(lambda x: faulty.bind(x)), X)
    assert names(error)[-2:] == ["abstract_eval", "planted"]
    assert not hasattr(error, "__notes__")


def test_each_setting():
    def under(mode):
        with override("traceback_filtering", mode):
            return raised(jit(lambda x: grad(wrong)(x)), X)

    users, everything = ["raised", "<lambda>", "wrong"], under("off")
    assert shows_our_frames(everything) and not hasattr(everything, "__notes__")
    assert names(under("quiet_remove_frames")) == users
    removed = under("remove_frames")
    assert names(removed) == users
    assert type(removed.__cause__) is UnfilteredStackTrace
    assert names(removed.__cause__) == names(everything)[1:]
    marked = under("tracebackhide")
    assert names(marked) == names(everything)
    frames = [frame for frame, _ in traceback.walk_tb(marked.__traceback__)]
    assert [frame.f_code.co_name for frame in frames if "__tracebackhide__" not in frame.f_locals] == users
    with pytest.raises(ValueError, match="Choose one of"):
        jax.config.update("jax_traceback_filtering", "on")


PROGRAM = """\
import threading
import pullback.numpy as jnp

def test_wrong():
    import pullback.random
    pullback.random.normal(0)

if __name__ == "__main__":
    thread = threading.Thread(target=test_wrong)
    thread.start()
    thread.join()
    test_wrong()
"""


def run(folder, *words, **environment):
    (folder / "test_program.py").write_text(PROGRAM)
    command = [sys.executable, *words, "test_program.py"]
    done = subprocess.run(command, cwd=folder, env=os.environ | environment, capture_output=True, text=True)
    assert done.returncode == 1
    return done.stdout + done.stderr


@pytest.mark.parametrize("launcher", [(), ("-m", "pullback")])
def test_uncaught_errors_in_a_script_and_in_a_thread(tmp_path, launcher):
    report = run(tmp_path, *launcher)
    assert source.PACKAGE_FOLDER not in report
    assert report.count("pullback.random.normal(0)") == report.count(NOTE) == 2


def test_the_environment_turns_hiding_off(tmp_path):
    report = run(tmp_path, JAX_TRACEBACK_FILTERING="off")
    assert source.PACKAGE_FOLDER in report
    assert NOTE not in report


def test_a_misspelt_flag_in_the_environment_is_refused(tmp_path):
    assert "jax_enable_x64 is on or off" in run(tmp_path, JAX_ENABLE_X64="ture")


@pytest.mark.parametrize("launcher", [(), ("-m", "pullback")])
def test_pytest_ends_at_the_users_line(tmp_path, launcher):
    report = run(tmp_path, *launcher, "-m", "pytest", "-q", "--tb=short", "-p", "no:xdist")
    assert [line for line in report.splitlines() if ": in " in line] == ["test_program.py:6: in test_wrong"]


def test_ipython_ends_at_the_users_line(tmp_path):
    pytest.importorskip("IPython")
    report = run(tmp_path, "-m", "IPython", "--colors=nocolor", IPYTHONDIR=str(tmp_path))
    assert "pullback.random.normal(0)" in report
    assert f"{os.sep}pullback{os.sep}random" not in report
