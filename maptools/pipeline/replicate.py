"""The replicate stage: plan, build the plan, and plan again where the chip holds it back.

The planner is exact about crossbars. What links, virtual channels, buffers and faults allow shows
only once a plan is placed, routed and simulated.
"""

import math
from bisect import bisect_left
from collections.abc import Callable
from typing import NamedTuple

from maptools.core.errors import FitError
from maptools.core.geometry import square_side
from maptools.core.limits import MAX_TILES
from maptools.core.programs import is_partitioned, most_programs
from maptools.support.units import counted, divide_up, plain
from maptools.tiling.choices import Freedom
from maptools.tiling.replication_planner import Plan, Planner, overload
from maptools.v1.analysis_pb2 import Analysis
from maptools.v1.chip_pb2 import Chip
from maptools.v1.mapping_pb2 import Mapping
from maptools.v1.options_pb2 import Stage
from maptools.v1.replication_pb2 import Replication

# Runs the later stages on a mapping, up to and with the given one.
Build = Callable[[Mapping, Stage.ValueType], None]

# For one rate: plans that are only tiled, and plans that are built, for the full rate or a lower.
_PORT_TRIALS, _FULL_TRIALS, _LOWER_TRIALS = 8, 4, 2
_LOWER_RATES = 6
# A simulated rate this near the plan's has reached it.
_REACHED = 0.995
# The search among lower rates ends when its two ends are this near.
_NARROW = 1.03
# A refusal builds the fastest plan to state its rate, unless that is large and was not asked for.
_BUILT_TO_REFUSE = 1024
_ROUNDING = 1e-9


class _Trial(NamedTuple):
    """A plan, built as far as it goes. Its rate is its slowest program's, or 0 if it is no fit."""

    plan: Plan
    mapping: Mapping
    rate: float
    error: FitError | None


def replicate(mapping: Mapping, build: Build, max_tiles: int) -> Mapping:
    """Return a copy with a Replication, and with the later stages that it was tried with."""
    if not mapping.device_graph.operators:
        return _with_plan(mapping, Replication())
    options, planner = mapping.provenance.options, _planner(mapping)
    one_copy, budget = planner.plan(0).tiles, min(max_tiles, MAX_TILES)
    # Phases take turns, so each has to be that many times as fast as the whole.
    phases = divide_up(planner.programs(0), options.chips or 1) if options.reprogram else 1
    target = options.target_frames_per_second * phases
    is_fixed = mapping.chip.HasField("mesh") and not options.auto_chips
    if is_fixed or not target:
        budget = min(budget, planner.most_programs * _live_tiles(mapping.chip, one_copy))
    if one_copy > budget or planner.programs(0) > planner.most_programs:
        # The later stages say why even that does not fit.
        return _with_plan(mapping, Replication())

    planned = planner.fastest(budget)
    limit = ""
    if not _reaches(planned.frames_per_second, target):
        limit = _limit(planner, mapping, budget, target)
    can_build_fastest = is_fixed or planned.tiles <= _BUILT_TO_REFUSE
    if limit and not can_build_fastest:
        raise _refusal(target, "no plan gives more than", planned.frames_per_second, limit)
    search = _Search(mapping, build, planner, budget, 0 if limit else target)
    best = search.run()
    if not limit and not _reaches(best.rate, target) and can_build_fastest:
        # A refusal states what --replicate reaches, so asking for that rate has to find it too.
        search = _Search(mapping, build, _planner(mapping), budget, 0)
        best = search.run()
    if best.error:
        return _with_plan(mapping, Replication())
    if target and phases > 1:
        best = search.cheaper_than(best, target / phases)
    held_back = best.rate < _REACHED * planned.frames_per_second
    if not _reaches(_rate(best.mapping), target / phases):
        causes = [limit, search.obstacle if held_back or not limit else ""]
        claim = "the most that was found is" if held_back or phases > 1 else "the most is"
        reason = ". Also, ".join(filter(None, causes))
        if phases > 1:
            share = f"each of {phases} phases was planned for {plain(target)} frames/s"
            reason = f"{share}, as they take turns. For that, {reason}"
        raise _refusal(target / phases, claim, _rate(best.mapping), reason)
    if held_back and not target:
        best.mapping.warnings.add(
            stage=Stage.STAGE_REPLICATE,
            code="below_plan",
            message=f"replication reaches {plain(_rate(best.mapping))} frames/s, which is less "
            f"than was planned, because {search.obstacle}",
        )
    return best.mapping


def _planner(mapping: Mapping, most_tiles: int = MAX_TILES) -> Planner:
    planner, options = Planner(mapping, most_tiles), mapping.provenance.options
    if not (options.auto_chips and options.target_frames_per_second):
        planner.most_programs = most_programs(planner.programs(0), options)
    return planner


def planned_rate(mapping: Mapping) -> float:
    """Return the most that replication can give on the meshes of a placed mapping of one phase."""
    tiles = _live_tiles(Chip(mesh=mapping.layout.mesh, dead_tiles=mapping.chip.dead_tiles), 0)
    tiles *= mapping.provenance.options.chips or len(mapping.ctg.programs) or 1
    return _planner(mapping, min(tiles, MAX_TILES)).fastest(tiles).frames_per_second


def warn_if_below_target(mapping: Mapping) -> None:
    """A layout or routes from another tool keep their plan, whatever rate they give."""
    target, rate = mapping.provenance.options.target_frames_per_second, _rate(mapping)
    if mapping.ctg.tiles and not _reaches(rate, target):
        mapping.warnings.add(
            stage=Stage.STAGE_ANALYZE,
            code="below_target",
            message=f"the mapping gives {plain(rate)} frames/s, and not the {target:,.10g} that "
            "were asked for. Use --start-at replicate to plan, place and route again",
        )


class _Search:
    """The search for the fewest tiles that reach `target`, or for the highest rate if that is 0."""

    def __init__(
        self, mapping: Mapping, build: Build, planner: Planner, budget: int, target: float
    ) -> None:
        self._mapping, self._build, self._planner = mapping, build, planner
        self._budget, self._target = budget, target
        self._trials: list[_Trial] = []
        # What held the first plan back.
        self.obstacle = ""

    def run(self) -> _Trial:
        rate = self._target or self._planner.fastest(self._budget).frames_per_second
        if not self._aim_at(rate, _FULL_TRIALS):
            self._back_off(rate)
        return max(self._trials, key=self._merit)

    def cheaper_than(self, best: _Trial, target: float) -> _Trial:
        """Bisect for fewer tiles, since a quick phase leaves its time to the others."""
        rates = [point.frames_per_second for point in self._planner.curve()]
        low = bisect_left(rates, target * (1 - _ROUNDING))
        high = bisect_left(rates, best.plan.frames_per_second * (1 - _ROUNDING))
        while low < high and _reaches(_rate(best.mapping), target):
            trial = self._try(self._plan(rates[middle := (low + high) // 2]))
            if trial.rate and _reaches(_rate(trial.mapping), target):
                best, high = min(best, trial, key=lambda one: one.plan.tiles), middle
            else:
                low = middle + 1
        return best

    def _note(self, rate: float, obstacle: str) -> None:
        self.obstacle = self.obstacle or f"at {plain(rate)} frames/s, {obstacle}"

    def _merit(self, trial: _Trial) -> tuple[float, int]:
        enough = self._target * (1 - _ROUNDING) or math.inf
        return min(trial.rate, enough), -trial.plan.tiles

    def _aim_at(self, rate: float, trials: int) -> bool:
        """Try the plan for a rate, and others that avoid what held it back. Say if one gives it."""
        planner, aim = self._planner, rate
        planner.forget()
        for _ in range(trials):
            trial = self._try(self._plan(aim))
            if _reaches(trial.rate, rate if rate == self._target else _REACHED * rate):
                return True
            planned = trial.plan.frames_per_second
            if not _reaches(planned, rate) and trial.rate >= _REACHED * planned:
                break  # the ports allowed no faster plan
            self._note(planned, _obstacle(trial))
            analysis = trial.mapping.analysis
            if trial.error or analysis.shortfalls:
                # Flat packs spare only buffers, which a plan without routes has not come to.
                least = Freedom.FLAT_PACKS if trial.mapping.HasField("routing") else Freedom.STRIPS
                planner.freedom = min(planner.freedom, Freedom(max(planner.freedom - 1, least)))
            elif analysis.bottleneck.busy_seconds * _REACHED * planned > 1:
                planner.note_link(trial.mapping.ctg, analysis.bottleneck)
            else:
                aim *= planned / trial.rate
        return False

    def _back_off(self, high: float) -> None:
        """Bisect between the best rate so far and the lowest that was aimed at in vain."""
        self._planner.forget()
        one_copy = self._try(self._planner.plan(0))
        low = one_copy.rate or one_copy.plan.frames_per_second
        for _ in range(_LOWER_RATES):
            low = max(low, *(trial.rate for trial in self._trials))
            if high < _NARROW * low:
                break
            if not self._aim_at(middle := math.sqrt(low * high), _LOWER_TRIALS):
                high = middle
        if best := max(trial.rate for trial in self._trials):
            # Fewer tiles may give the same.
            self._aim_at(best, _LOWER_TRIALS)

    def _plan(self, aim: float) -> Plan:
        """Plan for `aim` or the most there can be. Tiling shows what the ports then carry."""
        planner = self._planner
        for _ in range(_PORT_TRIALS):
            rate = min(aim, planner.fastest(self._budget).frames_per_second)
            plan = planner.plan(rate)
            tiled = _with_plan(self._mapping, plan.replication)
            try:
                self._build(tiled, Stage.STAGE_TILE)
            except FitError:
                break  # its programs cannot be placed between the faults, as trying it will show
            if not (port := planner.note_ports(tiled.ctg, rate)):
                break
            self._note(rate, port)
        return plan

    def _try(self, plan: Plan) -> _Trial:
        for earlier in self._trials:
            if earlier.plan.replication == plan.replication:
                return earlier
        mapping, error = _with_plan(self._mapping, plan.replication), None
        try:
            self._build(mapping, Stage.STAGE_ANALYZE)
        except FitError as refusal:
            error = refusal
        unchecked = mapping.chip.buffers.ListFields() and not mapping.analysis.simulated
        if unchecked and plan.replication.clusters:
            error = error or FitError("a frame is too large to simulate with the chip's buffers")
        rate = min(map(_own_rate, mapping.analysis.programs or [mapping.analysis]))
        self._trials.append(_Trial(plan, mapping, 0 if error else rate, error))
        return self._trials[-1]


def _live_tiles(chip: Chip, one_copy: int) -> int:
    """Return those of the chip's mesh, or of the smallest square for one copy."""
    if not chip.HasField("mesh"):
        return square_side(one_copy) ** 2
    return chip.mesh.width * chip.mesh.height - len({(t.x, t.y) for t in chip.dead_tiles})


def _with_plan(mapping: Mapping, replication: Replication) -> Mapping:
    planned = Mapping(replication=replication)
    planned.MergeFrom(mapping)
    return planned


def _rate(mapping: Mapping) -> float:
    return _own_rate(mapping.analysis)


def _own_rate(analysis: Analysis) -> float:
    return analysis.frames_per_second or analysis.bound_frames_per_second


def _reaches(rate: float, target: float) -> bool:
    return rate >= target * (1 - _ROUNDING)


def _obstacle(trial: _Trial) -> str:
    """Say what kept a plan from its rate."""
    if trial.error:
        return trial.error.message
    analysis, rate = trial.mapping.analysis, trial.plan.frames_per_second
    if analysis.shortfalls:
        return next(w.message for w in trial.mapping.warnings if w.code == "buffers_too_small")
    if not _reaches(1 / analysis.bottleneck.busy_seconds, rate):
        return overload(analysis.bottleneck.description, analysis.bottleneck.busy_seconds, rate)
    return "streams hold each other up on busy links"


def _limit(planner: Planner, mapping: Mapping, budget: int, target: float) -> str:
    """Say why no plan within the budget reaches the target."""
    chip, curve = mapping.chip, planner.curve()
    needed = next((p.tiles for p in curve if _reaches(p.frames_per_second, target)), None)
    if needed is None and curve[-1].tiles <= budget:
        return planner.ceiling()
    room = f"there is room for {counted(budget, 'tile')}"
    if needed is None:
        most = plain(curve[-1].frames_per_second)
        return f"{room}. No number of tiles gives more than {most} frames/s: {planner.ceiling()}"
    if is_partitioned(mapping.provenance.options):
        programs = counted(planner.programs(target), "program")
        return f"{room}, and that rate takes at least {needed:,}, in {programs}"
    side = square_side(needed + len(chip.dead_tiles))
    remedy = f", or a mesh of {side}x{side}" if chip.HasField("mesh") else ""
    return f"{room}, and that rate takes at least {needed:,}{remedy}"


def _refusal(target: float, claim: str, most: float, limit: str) -> FitError:
    # Rounded down, so that asking for the figure succeeds.
    step = 10.0 ** (math.floor(math.log10(most)) - 4)
    return FitError(
        f"{target:,.10g} frames/s cannot be reached; {claim} "
        f"{math.floor(most / step) * step:,.10g} frames/s, because {limit}",
        "target_frames_per_second",
    )
