"""Control over what reverse mode stores and what it computes again."""

from pullback.transforms.checkpointing import checkpoint_name, checkpoint_policies, name_p

__all__ = ["checkpoint_name", "checkpoint_policies", "name_p"]
