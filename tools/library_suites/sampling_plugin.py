"""The pytest plugin through which `run.py` lists a suite's tests, picks some and reads their outcomes."""

import json
from collections import Counter
from pathlib import Path

import jax
import pytest

KEY = pytest.StashKey[str]()

if jax.__doc__ is None or "pullback" not in jax.__doc__:
    # Without the three names that JAX 0.12.2 dropped, it cannot run flax.nnx or PennyLane.
    from jax._src import core, tree_util

    class Registry:
        def __contains__(self, cls):
            return tree_util.default_registry.is_node(cls)

    tree_util._registry = Registry()
    jax.core.is_concrete, jax.core.concrete_or_error = core.is_concrete, core.concrete_or_error


def pytest_addoption(parser):
    parser.addoption("--wanted", type=Path, help="a JSON list of the tests to run")
    parser.addoption("--outcomes", type=Path, help="where to append one JSON line for each event")
    parser.addoption("--chex-devices", type=int, help="the devices for chex, which skips pmap on one")


def pytest_configure(config):
    if config.option.chex_devices:
        import chex
        from absl import flags

        # Its tests read the number from a flag of absl's, which pytest does not parse.
        flags.FLAGS.set_default("chex_n_cpu_devices", config.option.chex_devices)
        chex.set_n_cpu_devices()
        jax.devices()  # On JAX this fixes the number, which one test would otherwise change for good.
    config.pluginmanager.register(Recorder(config.option.wanted, config.option.outcomes))


class Recorder:
    def __init__(self, wanted, outcomes):
        self.wanted = wanted and set(json.loads(wanted.read_text()))
        self.outcomes = outcomes

    def note(self, test, outcome, reason=""):
        with self.outcomes.open("a") as file:
            print(json.dumps([test, outcome, reason]), file=file)

    def pytest_collectreport(self, report):
        if report.failed:
            self.note(report.nodeid, "not collected", report.longreprtext)

    @pytest.hookimpl(tryfirst=True)
    def pytest_collection_modifyitems(self, items):
        # The names of parameters can hold addresses and reprs, so cases go by their position.
        seen = Counter()
        for item in items:
            name = item.nodeid.partition("[")[0]
            item.stash[KEY] = f"{name}#{seen[name]}"
            seen[name] += 1
        if self.wanted:
            items[:] = [item for item in items if item.stash[KEY] in self.wanted]
            return
        for item in items:
            self.note(item.stash[KEY], "listed")

    def pytest_runtest_logstart(self):
        self.settled = False

    @pytest.hookimpl(tryfirst=True)
    def pytest_runtest_setup(self, item):
        self.note(item.stash[KEY], "failed", "The process ended during the test.")

    @pytest.hookimpl(wrapper=True, tryfirst=True)
    def pytest_runtest_makereport(self, item):
        report = yield
        if not self.settled and (report.when == "call" or not report.passed):
            self.note(item.stash[KEY], report.outcome, report.longreprtext)
            self.settled = not report.passed
        return report
