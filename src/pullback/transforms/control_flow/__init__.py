"""Loops and branches that stay whole under transformations and compile to native ones."""

from pullback.transforms.control_flow.branches import cond, cond_p, switch
from pullback.transforms.control_flow.loops import associative_scan, fori_loop, map, scan, while_loop
from pullback.transforms.control_flow.scan_primitive import scan_p
from pullback.transforms.control_flow.while_primitive import while_p
from pullback.transforms.control_flow.while_reversal import new_stack_p

__all__ = [
    "associative_scan",
    "cond",
    "cond_p",
    "fori_loop",
    "map",
    "new_stack_p",
    "scan",
    "scan_p",
    "switch",
    "while_loop",
    "while_p",
]
