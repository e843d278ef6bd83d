"""Agreement between processes. There is one, so each call is complete at once."""

from typing import Any

import numpy as np

from pullback.core.pytree import tree_map


def sync_global_devices(name: str) -> None:
    """Return when all processes have made this call."""


def broadcast_one_to_all(in_tree: Any, is_source: bool | None = None) -> Any:
    """Return the source's tree, as NumPy arrays."""
    if is_source is not None and not is_source:
        raise ValueError(
            "broadcast_one_to_all: is_source is false, but there is no other process to be the source."
        )
    return tree_map(np.asarray, in_tree)


def process_allgather(in_tree: Any, tiled: bool = False) -> Any:
    """Return each leaf of all processes as a NumPy array: stacked, or with `tiled` concatenated."""
    return tree_map(np.atleast_1d if tiled else lambda x: np.asarray(x)[None], in_tree)


def reached_preemption_sync_point(step_id: int) -> bool:
    """Return False: a lone process gets no notice that its cluster is about to be preempted."""
    return False
