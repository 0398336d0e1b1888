"""Which configurations may be trained: those that their architecture and the limits allow."""

from collections.abc import Callable
from pathlib import Path

from search.record.journal import Footprint, drop_torn_line
from search.record.kept_out import Cause, KeptOut, append_kept_out, read_kept_out
from search.space.gauge import Gauge
from search.space.parameter_space import ParameterSpace, Point
from search.space.sections import ModelLimits


class Gate:
    """It remembers what it has kept out. With no gauge, it cannot apply the limits."""

    def __init__(self, parameters: ParameterSpace, limits: ModelLimits, gauge: Gauge | None):
        self._parameters, self._limits, self._gauge = parameters, limits, gauge
        self.kept_out: dict[str, KeptOut] = {}
        """By identity."""
        self.example: Point | None = None
        """The last one that was admitted."""
        self._file: Path | None = None

    def admits(self, point: Point) -> bool:
        """The last word, for which the point is timed if it has to be."""
        if point.identity in self.kept_out:
            return False
        if objection := self.objection(point, timing=True):
            self.kept_out[point.identity] = objection
            if self._file:
                append_kept_out(self._file, objection)
            return False
        self.example = point
        return True

    def may_admit(self, point: Point) -> bool:
        """A quick look, which times nothing and is not remembered."""
        return point.identity not in self.kept_out and not self.objection(point, timing=False)

    def sparing(self, timings: int) -> Callable[[Point], bool]:
        """Like `admits`. Once it has timed that many, it passes over all that need timing."""
        last = self._timings + timings

        def admits(point: Point) -> bool:
            return (self._timings < last or not self.needs_timing(point)) and self.admits(point)

        return admits

    def needs_timing(self, point: Point) -> bool:
        if not (self._gauge and self._limits.latency_ms and self.may_admit(point)):
            return False
        return self._gauge.footprint(point.parameters).latency_ms is None

    def objection(self, point: Point, *, timing: bool) -> KeptOut | None:
        footprint, gauge, limits = Footprint(), self._gauge, self._limits

        def because(cause: Cause, reason: str) -> KeptOut:
            return KeptOut(choices=point.choices, cause=cause, reason=reason, footprint=footprint)

        if refusal := self._parameters.refusal(point):
            return because("options", refusal)
        if not (gauge and limits.any):
            return None
        footprint = gauge.footprint(point.parameters)
        if (most := limits.parameter_count) and (count := footprint.parameter_count or 0) > most:
            return because("parameter_count", f"{count:,} parameters, over the limit of {most:,}")
        if longest := limits.latency_ms:
            footprint = gauge.footprint(point.parameters, timed=timing)
            if (took := footprint.latency_ms or 0) > longest:
                return because("latency_ms", f"{took:g} ms, over the limit of {longest:g}")
        is_known = footprint.latency_ms if longest else footprint.parameter_count
        # To let it through would be to ignore the limit in silence.
        if is_known is None and (fault := gauge.fault(point.parameters)):
            return because("unmeasured", fault)
        return None

    def keep_record_in(self, file: Path) -> None:
        """Go on from what the file has, and add to it from now on."""
        if file == self._file:
            return
        if file.exists():
            drop_torn_line(file)
        recorded = {}
        for entry in read_kept_out(file):
            if point := self._parameters.with_choices(entry.choices):
                recorded[point.identity] = entry
                if self._gauge:
                    self._gauge.recall(point.parameters, entry.footprint)
        self.kept_out, self._file = recorded, file

    @property
    def _timings(self) -> int:
        return self._gauge.timings if self._gauge else 0
