"""Divides a program into launches. The host keeps only the loops and branches that no one kernel suits."""

from collections.abc import Sequence
from dataclasses import replace
from itertools import groupby

from pullback.backends.cuda.items import (
    Items,
    Place,
    Separator,
    as_loops,
    copying,
    lane_counts,
    local_places,
    relocated,
    spacing,
    whole_place,
)
from pullback.backends.cuda.kernels import WARP, Launch, Spread, block_number, thread_number
from pullback.backends.cuda.products import scheduled_product
from pullback.backends.cuda.teams import Team, width
from pullback.compiler.contracting import all_accesses, count_accesses
from pullback.compiler.expression import Expr
from pullback.compiler.graph import Tensor
from pullback.compiler.statements import (
    Contraction,
    Copy,
    HostCall,
    Loop,
    Program,
    Statement,
    Store,
    Switch,
    While,
    descendants,
    is_control_flow,
)

_THREADS = 256
_MOST_BLOCKS = 1 << 20
# One block should do this much work, on this many elements, in about the time of a launch.
_MOST_WORK, _MOST_ELEMENTS = 500_000, 32_768
# Items that fill a GPU even at one thread each, and lanes from which a loop gets a thread for each.
_MANY_ITEMS = 8192
_MANY_LANES = 256
# The bytes of a block's shared memory, less a team's own needs, and of one thread's own tensors.
_SHARED_BYTES, _PRIVATE_BYTES = 44 << 10, 1 << 10
# A kernel's parameters must fit in 4 kB.
_MOST_TENSORS = 400
# Where each item needs large tensors of its own, this many run at once.
_MOST_COPIES = 256


def schedule(program: Program) -> Program:
    """Return the program whose statements are launches, calls of cuBLAS and the host's."""
    return replace(program, body=_Scheduler(program).block(program.body, 0))


def _leaves(statement: Statement) -> list[Statement]:
    if not is_control_flow(statement):
        return [statement]
    return [leaf for child in statement.children for leaf in _leaves(child)]


def _fits_a_kernel(statement: Statement) -> bool:
    has_calls = any(isinstance(leaf, HostCall) for leaf in _leaves(statement))
    return not has_calls and len(count_accesses([statement])) <= _MOST_TENSORS


def _is_small(statement: Statement) -> bool:
    return _fits_a_kernel(statement) and all(
        leaf.work <= _MOST_WORK and width(as_loops([leaf])) <= _MOST_ELEMENTS for leaf in _leaves(statement)
    )


class _Scheduler:
    def __init__(self, program: Program) -> None:
        self.totals, self.separator = all_accesses(program), Separator()

    def block(self, statements: Sequence[Statement], enclosing: int) -> list[Statement]:
        scheduled: list[Statement] = []
        for is_plain, run in groupby(statements, lambda each: _is_small(each) and _leaves(each) == [each]):
            if not is_plain:
                scheduled += [step for each in run for step in self._statement(each, enclosing)]
                continue
            groups, tensors = [list[Statement]()], set[Tensor]()
            for statement in run:
                if len(tensors := tensors | count_accesses([statement]).keys()) > _MOST_TENSORS:
                    groups, tensors = [*groups, []], set(count_accesses([statement]))
                groups[-1].append(statement)
            scheduled += [self._launch(group, Items((), as_loops(group)), enclosing) for group in groups]
        return scheduled

    def _statement(self, statement: Statement, enclosing: int) -> list[Statement]:
        if isinstance(statement, HostCall):
            return [statement]
        if isinstance(statement, Contraction):
            return [scheduled_product(statement)]
        if _leaves(statement) == [statement]:
            items = self._with_owners(self.separator.items(as_loops([statement]), enclosing))
            return [self._launch([statement], items, enclosing)]
        if _fits_a_kernel(statement):
            if (
                isinstance(statement, Loop)
                and statement.grain
                and (statement.steps >= 64 or _is_small(statement))
            ):
                return [
                    self._launch(
                        [statement], Items((statement.variable,), as_loops(statement.body)), enclosing
                    )
                ]
            if launches := self._lane_by_lane(statement, enclosing):
                return launches
            if _is_small(statement):
                return [self._launch([statement], Items((), as_loops([statement])), enclosing, stages=True)]
        enclosing |= statement.variable.variables if isinstance(statement, Loop) else 0
        return [statement.with_bodies(lambda body: self.block(body, enclosing))]

    def _lane_by_lane(self, statement: Statement, enclosing: int) -> list[Statement] | None:
        """Turn a loop over batches inside out, so that each thread runs the whole loop for one member."""
        body = as_loops([statement], copies=False)
        for extent in lane_counts(body):
            separated = extent >= _MANY_LANES and self.separator.lanes(body, extent, enclosing, True)
            if not separated or (extent < _MANY_ITEMS and width(separated[0].body) > 4 * WARP):
                continue
            ((lane,), steps), repeated = separated
            places, inside = (
                {storage: whole_place(storage) for storage in repeated},
                count_accesses([statement]),
            )
            # The first lane's results must not reach a block that has yet to start.
            kept = {x: x.stand_in((x.size,)) for x in repeated if inside[x] != self.totals[x]}
            first = [step for x in kept for step in copying(places[x].tensor, kept[x])]
            last = _guarded([step for x in kept for step in copying(x, places[x].tensor)], lane.equals(0))
            items = Items((lane,), [*first, *relocated(steps, places), *last])
            own = [place.tensor for place in places.values()]
            saved = [Copy(copy, storage) for storage, copy in kept.items()]
            self.totals.update(dict.fromkeys(kept.values(), 2))
            return [*self.block(saved, enclosing), self._launch([statement], items, enclosing, private=own)]
        return None

    def _with_owners(self, items: Items) -> Items:
        """Let each thread go through all of a scatter, in order, and write only its own elements."""
        stores = [each for each in descendants(items.body) if isinstance(each, Store)]
        store = stores[0]
        is_scatter = len(stores) == 1 and count_accesses(stores)[store.tensor.storage] == 1
        owners = min(store.tensor.size, _MANY_ITEMS // items.size) - 1 | 1
        if not is_scatter or owners < 3 or width(items.body) > 1 or sum(x.work for x in items.body) < 1000:
            return items
        owner = self.separator.fresh("owner", owners)
        return Items((*items.variables, owner), _guarded(items.body, (store.offset % owners).equals(owner)))

    def _launch(
        self,
        sources: Sequence[Statement],
        items: Items,
        enclosing: int,
        private: Sequence[Tensor] = (),
        stages: bool = False,
    ) -> Launch:
        """Give each item a thread or a block. With `stages`, small tensors stay on the chip while it runs."""
        team = 1 if private else _team_size(items)
        own, before, after = (
            sum(x.variables for x in items.variables),
            count_accesses(sources),
            count_accesses(items.body),
        )
        totals = after.copy()
        totals.update({storage: self.totals[storage] - count for storage, count in before.items()})
        totals.update([x for x in after if x not in before])
        # Flags go first, since they cannot be read at an offset.
        places = dict(
            sorted(
                local_places(items.body, totals, own | enclosing).items(), key=lambda x: x[1].tensor.nbytes
            )
        )
        room, flags = _PRIVATE_BYTES if team == 1 else _SHARED_BYTES, _flags(items.body)
        local, outside = dict[Tensor, Place](), dict[Tensor, Place]()
        for storage, place in places.items():
            fits = place.tensor.nbytes <= room or storage in flags
            (local if fits else outside)[storage] = place
            room -= -(-place.tensor.nbytes // 16) * 16 * fits
        first, last = list[Statement](), list[Statement]()
        for storage in (
            sorted(after.keys() - places.keys(), key=lambda x: (x.nbytes, x.serial)) if stages else ()
        ):
            if (room := room - -(-storage.nbytes // 16) * 16) >= 0:
                local[storage] = place = whole_place(storage)
                first += copying(place.tensor, storage)
                last += copying(storage, place.tensor) if any(storage in x.writes for x in sources) else []
        # The steps of a user's loop reuse their tensors, whereas a nest's items each have their own part.
        reused = {
            x: place
            for x, place in outside.items()
            if items.variables == (getattr(sources[0], "variable", None),)
        }
        runners = min(items.size, _MOST_COPIES if reused else _MOST_BLOCKS * (1 if team > 1 else _THREADS))
        threads = team if team > 1 else min(_THREADS, -(-runners // WARP) * WARP) if runners > 1 else 1
        blocks = runners if team > 1 else -(-runners // threads)
        runner = block_number(blocks) if team > 1 else block_number(blocks) * threads + thread_number(threads)
        runners = runner.high + 1
        for storage, place in reused.items():
            size = place.tensor.size
            local[storage] = place._replace(tensor=storage.stand_in((runners, size)), start=runner * size)
        tensors = [place.tensor for storage, place in local.items() if storage not in reused]
        items = items._replace(body=[*first, *relocated(items.body, local), *last])
        number = self.separator.fresh("job", items.size)
        body = items.numbered(number)
        if team == 1:
            return Launch(blocks, threads, [Spread(number, runner, runners, body)], [], [*private, *tensors])
        crew = Team(team, self.separator)
        body = crew.run(body, enclosing | number.variables | runner.variables)
        return Launch(
            blocks, team, [Spread(number, runner, runners, body)], tensors + crew.shared, crew.private
        )


def _flags(body: Sequence[Statement]) -> set[Tensor]:
    tests = [each for each in descendants(body) if isinstance(each, While | Switch)]
    return {access.tensor.storage for test in tests for access in test.own_accesses()}


def _guarded(body: Sequence[Statement], guard: Expr) -> list[Statement]:
    return [
        replace(x, guard=x.guard & guard)
        if isinstance(x, Store)
        else x.with_bodies(lambda inner: _guarded(inner, guard))
        for x in body
    ]


def _team_size(items: Items) -> int:
    """Return the number of threads that work on one item."""
    widest = width(items.body)
    if widest < (8 if items.size == 1 else WARP):
        return 1
    loops = [each for each in descendants(items.body) if isinstance(each, Loop) and each.steps >= WARP]
    within = min([spacing(loop.body, loop.variable) for loop in loops], default=WARP)
    across = min([spacing(items.body, each) for each in items.variables], default=WARP)
    if items.size >= _MANY_ITEMS // 8 and across <= within:
        return 1
    # With many items, a thread takes several elements, which spares barriers and shuffles.
    wanted = widest // 4 if items.size >= _THREADS and widest > 2 * WARP else widest
    return min(max(1 << (wanted - 1).bit_length(), WARP), _THREADS)
