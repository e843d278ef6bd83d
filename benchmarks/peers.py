"""A script that runs on JAX or on pullback in a process of its own, and answers requests in JSON lines."""

import json
import os
import select
import subprocess
import sys
import tempfile
from pathlib import Path

from run import HERE, PATIENCE_SECONDS, Failure

COMMANDS = {"jax": [sys.executable], "pullback": [sys.executable, "-m", "pullback"]}


class Peer:
    """Starts with an empty compile cache, and starts again after a crash, so that one case fails alone."""

    def __init__(self, side: str, script: str, **variables: str) -> None:
        self.command = [*COMMANDS[side], HERE / script]
        self.folder = tempfile.TemporaryDirectory()
        self.log = Path(self.folder.name, "log")
        self.env = {k: v for k, v in os.environ.items() if k not in ("OPENBLAS_CORETYPE", "OPENBLAS_L2_SIZE")}
        self.env |= {"PULLBACK_CACHE_DIR": f"{self.folder.name}/cache", **variables}
        self.start()

    def start(self) -> None:
        with self.log.open("w") as log:
            pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "stderr": log}
            self.process = subprocess.Popen(self.command, text=True, env=self.env, **pipes)

    def stop(self) -> None:
        self.process.kill()
        self.process.communicate()

    def send(self, *request: object) -> None:
        print(json.dumps(request), file=self.process.stdin, flush=True)

    def read(self, patience: float = PATIENCE_SECONDS) -> dict:
        answered = select.select([self.process.stdout], [], [], patience)[0]
        if answered and (line := self.process.stdout.readline()):
            return json.loads(line)
        self.stop()
        last = (self.log.read_text().strip().splitlines() or [f"exit status {self.process.returncode}"])[-1]
        self.start()
        return {"error": last if answered else f"no answer in {patience:g} s"}

    def ask(self, *request: object) -> dict:
        self.send(*request)
        if "error" in (answer := self.read()):
            raise Failure(answer["error"])
        return answer

    def __enter__(self) -> "Peer":
        return self

    def __exit__(self, *_: object) -> None:
        self.stop()
        self.folder.cleanup()
