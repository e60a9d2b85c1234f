"""A run's batches over time, in a bounded number of points."""

from dataclasses import dataclass
from typing import Any

from streamflow.monitor.records import Record

POINTS = 400


def records_taken(batch: Record) -> int:
    return sum(each["records"] for each in batch["inputs"].values())


@dataclass(slots=True)
class Point:
    """Of one batch or several. Their times are those of the worst, so that no spike is lost."""

    at: float
    batch: int  # the slowest
    batches: int
    records: int
    span: float  # the seconds in which those came
    seconds: float
    delay: float | None

    @classmethod
    def of(cls, batch: Record, span: float) -> Point:
        records = records_taken(batch)
        return cls(batch["at"], batch["id"], 1, records, span, batch["seconds"], batch["delay"])

    def __add__(self, later: Point) -> Point:
        slowest = max(self, later, key=lambda point: point.seconds)
        delays = [delay for delay in (self.delay, later.delay) if delay is not None]
        return Point(
            later.at,
            slowest.batch,
            self.batches + later.batches,
            self.records + later.records,
            self.span + later.span,
            slowest.seconds,
            max(delays, default=None),
        )

    def shown(self) -> dict[str, Any]:
        names = self.__slots__
        return {name: getattr(self, name) for name in names} | {
            "rate": self.records / max(self.span, 1e-6)
        }


class Series:
    """When it is full, each two points become one."""

    def __init__(self) -> None:
        self.points: list[Point] = []
        self._batches = 1  # in each

    def add(self, point: Point) -> None:
        points = self.points
        if points and points[-1].batches < self._batches:
            points[-1] += point
            return
        if len(points) == POINTS:
            points[:] = map(Point.__add__, points[::2], points[1::2], strict=True)
            self._batches *= 2
        points.append(point)
