"""For orbax, which asks for the client of JAX's own service that coordinates processes. There is none."""

from types import SimpleNamespace

global_state = SimpleNamespace(client=None, process_id=0)
