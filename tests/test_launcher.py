"""The launcher and the `jax` alias. Plain `python` is the reference for how a program is started."""

import os
import subprocess
import sys
import textwrap
import zipfile

import pytest

REPORT = """\
import sys
print(sys.argv, sys.path[0], __name__, globals().get("__file__"), __spec__ and __spec__.name, __package__)
print(vars(sys.modules["__main__"]) is globals(), [name for name in globals() if "__" not in name])
"""


def python(folder, *words, stdin=""):
    # A relative entry would point elsewhere once the child has changed folder.
    path = os.pathsep.join(map(os.path.abspath, filter(None, os.getenv("PYTHONPATH", "").split(os.pathsep))))
    done = subprocess.run(
        [sys.executable, *words],
        cwd=folder,
        env=os.environ | {"PYTHONPATH": path},
        input=stdin,
        capture_output=True,
        text=True,
        timeout=120,
    )
    return done.returncode, done.stdout, done.stderr


def output_of(folder, source, *launcher):
    (folder / "program.py").write_text(textwrap.dedent(source))
    status, output, errors = python(folder, *launcher, "program.py")
    assert status == 0, errors
    return output.splitlines()


@pytest.fixture
def with_another_jax(tmp_path):
    """A folder in which `import jax` and `import jaxlib` would find something that is not pullback."""
    for package in ("jax", "jaxlib"):
        (tmp_path / package).mkdir()
        (tmp_path / package / "__init__.py").write_text("__version__ = 'other'")
    (tmp_path / "jax" / "only_there.py").touch()
    return tmp_path


@pytest.mark.parametrize(
    "words",
    [["app/report.py"], ["-m", "app.report"], ["-mapp"], ["-c", REPORT], ["app"], ["app.zip"], ["-"]],
    ids=["script", "module", "package", "code", "folder", "zip", "stdin"],
)
@pytest.mark.parametrize("options", [[], ["-P"]], ids=["default", "safe_path"])
def test_starts_a_program_as_python_does(tmp_path, options, words):
    (tmp_path / "app").mkdir()
    for name in ("report.py", "__main__.py"):
        (tmp_path / "app" / name).write_text(REPORT)
    with zipfile.ZipFile(tmp_path / "app.zip", "w") as archive:
        archive.writestr("__main__.py", REPORT)
    words = [*words, "-c", "--help", "two words"]
    expected = python(tmp_path, *options, *words, stdin=REPORT)
    assert python(tmp_path, *options, "-m", "pullback", *words, stdin=REPORT) == expected


@pytest.mark.parametrize(
    "source",
    [
        "raise SystemExit(3)",
        "raise SystemExit('a message')",
        "def fail():\n    1 / 0\nfail()",
        "def broken(:",
        "raise KeyboardInterrupt",
        "import sys\nsys.excepthook = lambda cls, error, trace: print(cls, trace.tb_next)\n1 / 0",
        "import atexit\nword = 'still here'\natexit.register(lambda: print(word))",
    ],
    ids=["status", "message", "exception", "syntax", "interrupt", "excepthook", "atexit"],
)
def test_ends_a_program_as_python_does(tmp_path, source):
    (tmp_path / "program.py").write_text(source + "\n")
    assert python(tmp_path, "-m", "pullback", "program.py") == python(tmp_path, "program.py")


@pytest.mark.parametrize(
    ("words", "message"),
    [
        ([], "name the program"),
        (["-m"], "needs an argument"),
        (["-u", "a"], "go before"),
        (["a"], "can't open"),
    ],
)
def test_bad_command_line(tmp_path, words, message):
    status, _, errors = python(tmp_path, "-m", "pullback", *words)
    assert status == 2
    assert message in errors


def test_jax_modules_are_pullback_modules(with_another_jax):
    source = """
        import importlib.metadata, importlib.util, sys
        assert "jax" not in sys.modules and importlib.util.find_spec("jax")
        import jax, jax.tree_util, pullback, pullback.tree
        from jax import tree
        assert jax.tree_util is pullback.tree_util and tree is pullback.tree
        assert tree.__spec__.name == "pullback.tree"
        assert jax.version is pullback.compat.jax.version
        assert jax.install is pullback.install
        assert getattr(jax, "core", None) is not pullback.core
        assert not hasattr(jax, "compiler") and importlib.util.find_spec("jax.compiler") is None
        assert "jaxlib" not in sys.modules and pullback.__version__ != jax.__version__
        print(jax.__version__, jax.__version_info__, importlib.metadata.version("jax"))
        for name in ["jax.only_there", "jax.runtime", "jax.core.values", "jaxlib"]:
            try:
                importlib.import_module(name)
            except ModuleNotFoundError as error:
                print(name, "pullback" in str(error) or "not a package" in str(error))
    """
    assert output_of(with_another_jax, source, "-m", "pullback") == [
        "0.12.2 (0, 12, 2) 0.12.2",
        "jax.only_there True",
        "jax.runtime True",
        "jax.core.values True",
        "jaxlib True",
    ]


def test_install_renames_the_array_classes_and_keeps_them_picklable(tmp_path):
    source = """
        import pickle, pullback
        from pullback.core.values import Value
        pullback.install()
        pullback.install()
        classes = [Value]
        for cls in classes:
            classes += cls.__subclasses__()
            assert pickle.loads(pickle.dumps(cls)) is cls
        print(len(classes) > 1, {cls.__module__.partition(".")[0] for cls in classes})
    """
    assert output_of(tmp_path, source) == ["True {'jax'}"]


def test_workers_of_pytest_xdist_get_the_alias(with_another_jax):
    source = "import jax\ndef test_it(worker_id): assert (jax.__version__, worker_id) == ('0.12.2', 'gw0')"
    (with_another_jax / "test_worker.py").write_text(source)
    status, output, errors = python(with_another_jax, "-m", "pullback", "-m", "pytest", "-n1", "-Werror")
    assert status == 0, output + errors


def test_install_refuses_after_jax_was_imported(with_another_jax):
    status, _, errors = python(with_another_jax, "-c", "import jax, pullback; pullback.install()")
    assert status == 1
    assert "RuntimeError: pullback.install(): JAX is already imported" in errors


@pytest.mark.skipif(sys.platform == "win32", reason="Windows has only spawn")
@pytest.mark.parametrize("method", ["spawn", "forkserver", "fork"])
def test_child_processes_get_the_alias(with_another_jax, method):
    source = f"""
        import collections, multiprocessing, jax

        Answer = collections.namedtuple("Answer", "version leaves")

        def work(tree):
            return Answer(jax.__version__, jax.tree.leaves(tree))

        if __name__ == "__main__":
            context = multiprocessing.get_context({method!r})
            context.set_forkserver_preload(["jax"])
            with context.Pool(1) as pool:
                print(pool.apply_async(work, [(1, [2])]).get(60))
    """
    assert output_of(with_another_jax, source, "-m", "pullback") == [
        "Answer(version='0.12.2', leaves=[1, 2])"
    ]
