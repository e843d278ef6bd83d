import runpy
from pathlib import Path


def test_the_reference_is_up_to_date():
    tool = runpy.run_path(Path(__file__).parents[1] / "tools" / "write_reference.py")
    assert tool["REFERENCE"].read_text() == tool["reference"](), "Run python tools/write_reference.py"
