"""For orbax and flax's checkpoints, which use these only for arrays that span processes."""

from pullback.compat.unsupported import refusing

get_tensorstore_spec = refusing("jax.experimental.array_serialization", "Use orbax's checkpointers.")


class GlobalAsyncCheckpointManager:
    """A writer of checkpoints across processes."""

    __new__ = get_tensorstore_spec


GlobalAsyncCheckpointManagerBase = GlobalAsyncCheckpointManager
