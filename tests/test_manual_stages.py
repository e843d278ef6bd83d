"""The stages that docs/stages.md shows are what the compiler prints."""

import re
from pathlib import Path

import pytest

from pullback.backends.cpu.native import processor
from pullback.compiler.printing import STAGES

PAGE = (Path(__file__).parents[1] / "docs" / "stages.md").read_text()
SHOWN = dict(re.findall(r"^## (\w+)\n.*?```text\n(.*?)```", PAGE, flags=re.DOTALL | re.MULTILINE))


def printed(stage):
    names = {}
    exec(re.search(r"```python\n(.*?)```", PAGE, flags=re.DOTALL)[1], names)
    text = names["normalise"].lower(names["x"]).as_text(stage)
    return "".join(f"{line.rstrip()}\n" for line in text.splitlines())


@pytest.fixture
def avx2(monkeypatch):
    monkeypatch.delenv("PULLBACK_CPU", raising=False)
    if not processor().has("avx2"):
        pytest.skip("The page shows this stage for AVX2.")
    monkeypatch.setenv("PULLBACK_CPU", "x86-64-v3")


def test_every_stage_is_shown_in_order():
    assert tuple(SHOWN) == STAGES


@pytest.mark.parametrize("stage", ["jaxpr", "graph", "fused", "merged"])
def test_a_stage_that_is_the_same_on_every_machine(stage):
    assert SHOWN[stage] == printed(stage)


def test_the_schedule(avx2):
    assert SHOWN["scheduled"] == printed("scheduled")


# The assembly is not compared, since its registers are LLVM's to choose.
def test_the_excerpts_of_llvm(avx2):
    text = printed("llvm")
    assert [excerpt for excerpt in SHOWN["llvm"].split("  ...\n") if excerpt not in text] == []


def test_the_files_that_the_page_names_exist():
    source = Path(__file__).parents[1] / "src" / "pullback"
    names = re.findall(r"`([\w/]+\.py)`", PAGE)
    assert names
    assert [
        name for name in names if not (source / name).exists() and not (source / "compiler" / name).exists()
    ] == []
