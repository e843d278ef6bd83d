"""The programs in the manual run. The blocks of a page form one script."""

import os
import re
import subprocess
import sys
from pathlib import Path

import pytest

TESTS = Path(__file__).parent
MANUAL = [
    TESTS.parent / "README.md",
    TESTS.parent / "CONTRIBUTING.md",
    *sorted(TESTS.parent.glob("docs/*.md")),
]
# These show parts of programs in examples/ and in other libraries, which are tested there.
EXCERPTS = {"extending.md", "libraries.md"}
PAGES = [page for page in MANUAL if "```python" in page.read_text()]


@pytest.mark.parametrize(
    "page", [page for page in PAGES if page.name not in EXCERPTS], ids=lambda page: page.name
)
def test_the_programs_of_a_page_run(page, tmp_path):
    script = tmp_path / "page.py"
    script.write_text("\n".join(re.findall(r"```python\n(.*?)```", page.read_text(), flags=re.DOTALL)))
    # A contributor's examples use the tests' own tables and laws.
    environment = os.environ | ({"PYTHONPATH": str(TESTS)} if page.name == "CONTRIBUTING.md" else {})
    command = [sys.executable, "-m", "pullback", script]
    done = subprocess.run(command, cwd=tmp_path, env=environment, capture_output=True, text=True, timeout=300)
    assert done.returncode == 0, done.stderr


@pytest.mark.parametrize("page", MANUAL, ids=lambda page: page.name)
def test_links_lead_somewhere(page):
    targets = re.findall(r"\]\((?!https?:)([^)#\s]+)", re.sub(r"`[^`]*`", "", page.read_text()))
    assert [target for target in targets if not (page.parent / target).exists()] == []


def test_the_readme_lists_every_page():
    readme, *pages = MANUAL
    names = [page.relative_to(readme.parent).as_posix() for page in pages]
    assert [name for name in names if f"]({name})" not in readme.read_text()] == []
