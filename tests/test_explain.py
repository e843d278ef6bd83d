"""`explain`, the reasons of `log_compiles`, and `progress`."""

import io
import re
import time
from html.parser import HTMLParser

import numpy as np
import pytest

import pullback as pb
import pullback.numpy as jnp
from pullback import lax


def layer(w, x):
    hidden = x @ w
    return jnp.tanh(hidden).sum(0)


W, X = np.ones((400, 300), np.float32), np.ones((200, 400), np.float32)
PRODUCT_LINE = layer.__code__.co_firstlineno + 1


def test_kernels_have_their_lines_work_and_reasons():
    report = pb.explain(layer, W, X)
    [product] = [kernel for kernel in report.kernels if kernel.kind == "matrix product"]
    assert (product.lines[0].place, product.lines[0].text) == (
        f"test_explain.py:{PRODUCT_LINE}",
        "hidden = x @ w",
    )
    assert product.flops == pytest.approx(2 * 200 * 400 * 300, rel=0.15)
    assert product.bytes >= W.nbytes + X.nbytes
    assert "matrix product writes its results to memory" in product.fusion
    times = [kernel.seconds for kernel in report.kernels]
    assert times == sorted(times, reverse=True) and sum(times) == pytest.approx(report.seconds, rel=0.01)
    assert f"test_explain.py:{PRODUCT_LINE + 1}" in str(report)


def test_derivatives_and_loops_name_the_forward_line():
    def looped(w):
        return lax.scan(lambda x, _: (layer(w, x[None]), None), X[0, :300], length=5)[0].sum()

    report = pb.explain(pb.jit(pb.grad(looped)), W[:300])
    lines = {(line.number, line.is_derivative) for kernel in report.kernels for line in kernel.lines}
    assert {(PRODUCT_LINE, False), (PRODUCT_LINE, True)} <= lines


def test_users_text_stays_text_in_html():
    scope = {"jnp": jnp}
    exec(compile("def f(x):\n    return jnp.exp(x)", "<b>a_\\c.py", "exec"), scope)
    scope["f"].__name__ = "<script>_\\"
    tags, texts, parser = [], [], HTMLParser()
    parser.handle_starttag, parser.handle_data = lambda tag, _: tags.append(tag), texts.append
    parser.feed(pb.explain(scope["f"], X)._repr_html_())
    assert "svg" in tags and "script" not in tags
    assert "<b>a_\\c.py:2" in texts and texts[0].startswith("<script>_\\")


def test_explain_is_refused_inside_a_transformation():
    with pytest.raises(TypeError, match="Pass it the transformed function"):
        pb.grad(lambda x: pb.explain(jnp.sin, x))(1.0)


@pytest.mark.parametrize(
    "second, reason",
    [
        (lambda f: f(jnp.ones(4), 2), r"the argument x was float32\[3\] and is now float32\[4\]"),
        (lambda f: f(jnp.ones(3), 5), "the static argument power was 2 and is now 5"),
        (lambda f: f([jnp.ones(3)], 2), r"the structure of \(args, kwargs\) was"),
        (pb.enable_x64()(lambda f: f(np.ones(3, "f"), 2)), "the setting .*x64 was False and is now True"),
    ],
)
def test_log_compiles_says_why(second, reason, caplog):
    function = pb.jit(lambda x, power: jnp.asarray(x) ** power, static_argnums=1)
    with pb.log_compiles():
        function(jnp.ones(3), 2)
        caplog.clear()
        second(function)
    assert re.search(f"again: {reason}", caplog.text)


def test_log_compiles_notices_a_function_that_is_made_anew(caplog):
    with pb.log_compiles():
        for _ in range(2):
            pb.jit(lambda x: x + 1)(1.0)
    assert "for the first time" in caplog.text and "new function object with the same code" in caplog.text


def pause(_):
    time.sleep(0.004)


def counted(x):
    return lax.scan(lambda x, _: (pb.debug.callback(pause, x) or x + 1, None), x, length=60)[0]


def open_ended(x):
    return lax.while_loop(lambda x: x < 60, lambda x: pb.debug.callback(pause, x) or x + 1, x)


@pytest.mark.parametrize("function, ending", [(counted, "60/60"), (open_ended, "60 steps")])
def test_progress_counts_the_steps_of_a_loop(function, ending):
    output, jitted = io.StringIO(), pb.jit(function)
    with pb.progress(delay=0, file=output):
        assert jitted(0) == 60
    last = output.getvalue().split("\r")[-1]
    assert ending in last and "test_explain.py:" in last
    assert jitted(0) == 60 and output.getvalue().endswith(last)


def test_progress_shows_only_the_outermost_long_loop():
    output = io.StringIO()
    with pb.progress(delay=0, file=output):
        pb.jit(lambda x: lax.fori_loop(0, 2, lambda _, x: counted(x), x))(0)
    assert "2/2" in output.getvalue() and "/60" not in output.getvalue()
    with pb.progress(delay=60, file=(output := io.StringIO())):
        pb.jit(counted)(0)
    assert not output.getvalue()
