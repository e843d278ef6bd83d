"""For orbax, which asks whether this process has joined others. It has not."""

from types import SimpleNamespace

global_state = SimpleNamespace(client=None, process_id=0)
