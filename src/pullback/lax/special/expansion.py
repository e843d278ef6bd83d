"""Special functions that are defined by a formula in other primitives, and the loops that they share."""

from collections.abc import Callable, Sequence
from functools import partial
from math import inf, nan, prod
from string import ascii_lowercase
from typing import Any

from pullback.core import dtypes
from pullback.core.config import override
from pullback.core.dtypes import COMPLEX128, FLOAT64, FLOATING, DType
from pullback.core.values import Array, constant
from pullback.lax.elementwise import max as maximum
from pullback.numpy.selection import choose_where
from pullback.primitives.base import Partials
from pullback.primitives.elementwise import Elementwise, convert
from pullback.primitives.structure import broadcast_to, full, reshape
from pullback.transforms.batching import vmap
from pullback.transforms.control_flow import while_loop
from pullback.transforms.derivatives import jvp

Formula = Callable[..., Array]

EPSILON = 2.0**-53
# A loop that has not converged by then gives NaN. The incomplete beta function needs this many steps
# where both of its parameters are near 1e12.
MOST_STEPS = 100_000
# A term that is exactly zero ends a sum but not its derivative by a parameter, so the estimate of what is
# left shrinks by at most this factor in a step.
_STEEPEST_DECAY = 1 / 16

where: Callable[[Any, Any, Any], Array] = partial(choose_where, "where")

# By name, which is how a stored function finds them.
expanded_primitives: dict[str, "Expanded"] = {}


class Expanded(Elementwise):
    """An elementwise function that SciPy evaluates and that `formula` defines for the compiler.

    The formula always works in double precision. One that `loops` is written for scalars, and batching it
    lets each tile of elements stop on its own. Each of `slopes` takes the result and the operands. Where
    there is none, the derivative is that of the formula, or of `smooth` if the formula takes shortcuts at
    single values of an operand.
    """

    lower = None  # type: ignore[assignment]

    def __init__(
        self,
        name: str,
        formula: Formula,
        evaluate: Callable[..., Any] | None,
        *slopes: Formula | None,
        loops: bool = False,
        accepted: frozenset[DType] = FLOATING,
        smooth: Formula | None = None,
    ) -> None:
        super().__init__(name)
        self.formula, self.evaluate, self.accepted = formula, evaluate, accepted
        self._slopes, self._loops, self._smooth = dict(enumerate(slopes)), loops, smooth or formula
        self._derivatives: dict[int, Expanded] = {}
        expanded_primitives[name] = self

    def expand(self, *xs: Array) -> Array:
        out = self.result_type(*[x.aval for x in xs])
        wide = COMPLEX128 if out.dtype in dtypes.COMPLEX else FLOAT64
        with override("enable_x64", True), override("numpy_dtype_promotion", "standard"):
            operands = [convert(x, wide) for x in xs]
            if self._loops and out.shape:
                # Scalars stay unbatched, so that the work on them is done once.
                flat = [
                    reshape(broadcast_to(x, out.shape), (prod(out.shape),)) if x.ndim else x for x in operands
                ]
                result = reshape(
                    vmap(self.formula, tuple(0 if x.ndim else None for x in flat))(*flat), out.shape
                )
            else:
                with override("numpy_rank_promotion", "allow"):
                    result = broadcast_to(self.formula(*operands), out.shape)
            return convert(result, out.dtype, out.weak_type)

    def derivative(self, position: int) -> "Expanded":
        """Return the primitive that differentiates the formula by one operand."""

        def formula(*xs: Array) -> Array:
            def varied(x: Array) -> Array:
                return self._smooth(*xs[:position], x, *xs[position + 1 :])

            value, slope = jvp(varied, [xs[position]], [full(xs[position].aval, 1)])
            return where(value != value, nan, slope)

        if position not in self._derivatives:
            # JAX calls the derivative by the first operand of `igamma` "igamma_grad_a".
            name = f"{self.name}_grad_{ascii_lowercase[position]}"
            self._derivatives[position] = Expanded(
                name, formula, None, loops=self._loops, accepted=self.accepted
            )
        return self._derivatives[position]

    def partials(self, out: Array, /, *primals: Any, **params: Any) -> Partials:
        def scaled(position: int, tangent: Array) -> Array:
            slope = self._slopes.get(position)
            return tangent * (slope(out, *primals) if slope else self.derivative(position).apply(*primals))

        return [partial(scaled, position) for position in range(len(primals))]


def no_slope(out: Array, *operands: Array) -> Array:
    """The derivative by an operand that must be a whole number."""
    return full(out.aval.update(()), 0)


def number(value: float) -> Array:
    """Return a double-precision scalar."""
    return constant(value, FLOAT64)


def iterate(
    running: Callable[..., Array], step: Callable[..., Sequence[Any]], *start: Array, first: Any = 1
) -> list[Array]:
    """Apply `step(k, *state)` for k = first, first + 1, ... while `running(k, *state)`, and return the state.

    The state becomes NaN if the loop has to be cut short.
    """
    begin = number(0) + first
    k, *state = while_loop(
        lambda carry: (carry[0] < begin + MOST_STEPS) & running(*carry),
        lambda carry: (carry[0] + 1, *step(*carry)),
        (begin, *start),
    )
    return [where(k >= begin + MOST_STEPS, nan, x) for x in state]


def series(
    ratio: Callable[[Array], Array], needed: Array, terms: Any = inf, least_terms: Any = 0
) -> list[Array]:
    """Return r(1) + r(1) r(2) + r(1) r(2) r(3) + ... and the sum of its terms' sizes, where `needed`."""

    def step(k: Array, term: Array, total: Array, size: Array, rest: Array) -> Sequence[Array]:
        factor = ratio(k)
        term = term * factor
        return term, total + term, size + abs(term), rest * maximum(abs(factor), _STEEPEST_DECAY)

    def running(k: Array, term: Array, total: Array, size: Array, rest: Array) -> Array:
        unfinished = (rest > EPSILON * maximum(size, 0.01)) | (k <= least_terms)
        return needed & (k <= terms) & (size < inf) & unfinished  # type: ignore[no-any-return]

    return iterate(running, step, number(1), number(0), number(0), number(1))[1:3]


def continued_fraction(head: Array, terms: Callable[[Array], tuple[Any, Any]], needed: Array) -> Array:
    """Return 1 / (head + a(1) / (b(1) + a(2) / (b(2) + ...))) where it is `needed`, by Steed's method."""

    def step(k: Array, quotient: Array, change: Array, total: Array, rest: Array) -> Sequence[Array]:
        numerator, denominator = terms(k)
        following = 1 / (denominator + numerator * quotient)
        factor = -numerator * quotient * following
        change = change * factor
        return following, change, total + change, rest * maximum(abs(factor), _STEEPEST_DECAY)

    first = 1 / head
    return iterate(lambda k, *state: needed & (state[3] > EPSILON), step, first, first, first, number(1))[2]


def solve_concave(excess: Callable[[Array], tuple[Array, Array]], start: Array, needed: Array) -> Array:
    """Return the root of a monotonic, concave function, which `excess` gives with its slope.

    After its first step, Newton's method approaches such a root from one side, so it needs no safeguard.
    """

    def step(k: Array, root: Array, error: Array) -> Sequence[Array]:
        value, slope = excess(root)
        return root - value / slope, abs(value)

    # A step squares the error. The limit on the steps serves roots that are finer than the floats.
    running = lambda k, root, error: needed & (error > 1e-9) & (k < 100)
    return iterate(running, step, start, number(1))[0]
