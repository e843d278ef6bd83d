"""The passes that every target shares, from a graph to merged loops."""

from dataclasses import replace

from pullback.compiler.fusion import Fusion, fuse
from pullback.compiler.graph import Graph
from pullback.compiler.merging import merge_loops
from pullback.compiler.nests import build_program
from pullback.compiler.printing import program_text, show
from pullback.compiler.reshaping import collapse_deep_nests, reshape_loops
from pullback.compiler.sharing import compute_results_in_place, reuse_dead_sources
from pullback.compiler.statements import Program
from pullback.compiler.verification import verify
from pullback.core.config import settings


def reached(stage: str, program: Program) -> Program:
    """Print and check the result of a pass, as the settings ask, and return it."""
    show(stage, lambda: program_text(program))
    if settings.enable_checks:
        verify(program, stage)
    return program


def optimise(graph: Graph, fusion: Fusion | None = None, reshapes: bool = True) -> Program:
    """Return the loops that compute a graph with few passes over memory and few copies.

    With `reshapes`, they are also cut and joined to suit vectors.
    """
    program = reached("fused", build_program(graph, fusion or fuse(graph)))
    body = compute_results_in_place(merge_loops(collapse_deep_nests(reuse_dead_sources(program.body))))
    return reached("merged", replace(program, body=reshape_loops(body) if reshapes else body))
