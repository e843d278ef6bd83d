"""Functions whose batched form their author supplies."""

from pullback.transforms.custom_vmap import custom_vmap, sequential_vmap

__all__ = ["custom_vmap", "sequential_vmap"]
