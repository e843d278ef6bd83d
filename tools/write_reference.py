"""Writes docs/reference.md: each public function and class, with the first sentence of its docstring."""

import importlib
import inspect
import re
from pathlib import Path

import pullback

REFERENCE = Path(__file__).parents[1] / "docs" / "reference.md"
MODULES = """
    pullback pullback.numpy pullback.numpy.linalg pullback.numpy.fft pullback.lax pullback.lax.linalg
    pullback.nn pullback.nn.initializers pullback.random pullback.image pullback.ops pullback.tree
    pullback.tree_util pullback.debug pullback.dtypes pullback.errors pullback.flatten_util pullback.test_util
    pullback.stages pullback.sharding pullback.ad_checkpoint pullback.custom_batching
    pullback.custom_derivatives pullback.experimental pullback.experimental.checkify pullback.experimental.ode
    pullback.extend.core pullback.interpreters.ad pullback.interpreters.batching pullback.interpreters.mlir
    pullback.interpreters.partial_eval pullback.scipy.cluster.vq pullback.scipy.fft pullback.scipy.integrate
    pullback.scipy.interpolate pullback.scipy.linalg pullback.scipy.ndimage pullback.scipy.optimize
    pullback.scipy.signal pullback.scipy.sparse.linalg pullback.scipy.spatial.transform pullback.scipy.special
    pullback.scipy.stats
""".split()
HEADING = """\
# API reference

Under `python -m pullback`, each `pullback.X` is also `jax.X`. The parameters are those of JAX 0.12.2, and
`help()` shows them with the rest of each docstring. `python tools/write_reference.py` writes this page.
"""


def summary(item):
    """Return the first paragraph of a docstring, as one cell of a table."""
    paragraph = (inspect.getdoc(item) or "").split("\n\n")[0]
    return re.sub(r"\s+", " ", paragraph).replace("|", "\\|")


def entries(module):
    """Yield the name and the object of all that a module offers."""
    names = getattr(module, "__all__", None) or [name for name in dir(module) if not name.startswith("_")]
    for name in sorted(names):
        item = getattr(module, name)
        # `families` makes the distributions, and is not one itself.
        if module.__name__.endswith(".stats") and inspect.ismodule(item) and name != "families":
            yield from ((f"{name}.{inner}", each) for inner, each in entries(item))
        elif callable(item) and str(getattr(item, "__module__", "")).startswith(pullback.__name__):
            yield name, item


def reference():
    """Return the page."""
    sections = [HEADING]
    for module in map(importlib.import_module, MODULES):
        rows = [f"| `{name}` | {summary(item)} |" for name, item in entries(module)]
        sections.append(
            "\n".join([f"## `{module.__name__}`\n", "| Name | What it does |", "|---|---|", *rows, ""])
        )
    return "\n".join(sections)


if __name__ == "__main__":
    REFERENCE.write_text(reference())
