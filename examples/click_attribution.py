"""Sessions, and which ad led to which click, from a log that is out of order.

Each line is like {"at": "2026-03-01T12:00:05Z", "user": "ann", "kind": "ad", "page": "shoes"},
where the kind is "ad" or "click". Give it a directory of such files.
"""

import asyncio
import json
import sys
from datetime import datetime

from streamflow import Session, StreamingContext

LATENESS = 120  # phones send what they have when they next get a signal


def when(event):
    return datetime.fromisoformat(event["at"])


def show(stream, describe):
    stream.map(describe).foreachRDD(lambda batch: print(*batch.collect(), sep="", end=""))


def of_kind(events, kind):
    chosen = events.filter(lambda event: event["kind"] == kind)
    return chosen.map(lambda event: ((event["user"], event["page"]), event))


def describe_session(result):
    (user, _), events = result
    length = when(events[-1]) - when(events[0])
    return f"session: {user} had {len(events)} events in {length}\n"


def describe_click(result):
    (user, page), (click, ad) = result
    cause = f"{when(click) - when(ad)} after an ad" if ad else "without an ad"
    return f"click: {user} on {page}, {cause}\n"


ssc = StreamingContext()
events = ssc.textFileStream(sys.argv[1]).map(json.loads)

visits = events.eventTimeWindow(Session(30 * 60), when, lambda event: event["user"], LATENESS)
show(visits.toList(), describe_session)
show(visits.late(), lambda event: f"late: {event}\n")

clicks = of_kind(events, "click").intervalJoin(
    of_kind(events, "ad"),
    time=lambda pair: when(pair[1]),
    before=10 * 60,
    how="left",
    maxLateness=LATENESS,
)
show(clicks, describe_click)

asyncio.run(ssc.run(availableNow=True))
