"""`streamflow demo`: a windowed and a running word count in the terminal."""

import errno
import heapq
import itertools
import random
import re
import socket
import threading
from collections import deque
from contextlib import suppress
from operator import add, itemgetter, sub

from rich.columns import Columns
from rich.console import Console, Group
from rich.live import Live
from rich.table import Table
from rich.text import Text

from streamflow.rdd import Batch
from streamflow.streaming import StreamingContext

_WINDOW_SECONDS = 10
_ROWS = 10
_PHRASES = [
    ["otters", "herons", "salmon", "beavers", "kayaks"],
    ["follow", "cross", "watch", "find"],
    ["quiet", "cold", "wide", "winding"],
    ["streams", "rivers", "creeks", "rapids", "pools"],
]
_SAMPLE_WORDS = frozenset(itertools.chain(*_PHRASES))


class _Screen:
    def __init__(self) -> None:
        self.port = 0
        self.recent: list[tuple[str, int]] = []
        self.typed: deque[str] = deque(maxlen=_ROWS)  # too rare to reach a top ten

    def note_typed(self, words: Batch[str]) -> None:
        for word in words.collect():
            if word in self.typed:
                self.typed.remove(word)
            self.typed.appendleft(word)

    def note_recent(self, counts: Batch[tuple[str, int]]) -> None:
        self.recent = counts.collect()

    def render(self, totals: Batch[tuple[str, int]]) -> Group:
        counts = dict(totals.collect())
        tables = [
            _table(f"Last {_WINDOW_SECONDS} s", heapq.nlargest(_ROWS, self.recent, itemgetter(1))),
            _table("Since the start", heapq.nlargest(_ROWS, counts.items(), itemgetter(1))),
            _table("Your words", [(word, counts[word]) for word in self.typed]),
        ]
        heading = f"{totals.time:%H:%M:%S}  batch {totals.batchId}  {sum(counts.values()):,} words"
        return Group(Text(heading, style="bold"), Columns(tables))


def _table(title: str, counts: list[tuple[str, int]]) -> Table:
    table = Table(title=title, show_header=False)
    table.add_column(width=12, no_wrap=True)
    table.add_column(min_width=6, justify="right", style="cyan")
    for word, count in counts or [("", 0)]:
        table.add_row(Text(word), f"{count:,}" if count else "")
    return table


def _feed(port: int, done: threading.Event) -> None:
    with suppress(OSError), socket.create_connection(("127.0.0.1", port)) as connection:
        while not done.wait(0.02):
            words = (choices[int(len(choices) * random.random() ** 2)] for choices in _PHRASES)
            connection.sendall(f"{' '.join(words)}\n".encode())


def _start(port: int, screen: _Screen, display: Live) -> StreamingContext:
    ssc = StreamingContext(batchDuration=1)
    lines = ssc.socketServerStream(port)
    words = lines.flatMap(lambda line: re.findall(r"\w+", line.lower()))
    counts = words.countByValue()
    recent = counts.reduceByKeyAndWindow(add, sub, _WINDOW_SECONDS)
    totals = counts.updateStateByKey(_running_total)

    def show(batch: Batch[tuple[str, int]]) -> None:
        if display.console.is_terminal:
            display.update(screen.render(batch), refresh=True)
        else:
            display.console.print(screen.render(batch))

    words.filter(lambda word: word not in _SAMPLE_WORDS).foreachRDD(screen.note_typed)
    recent.foreachRDD(screen.note_recent)
    totals.foreachRDD(show)
    ssc.start()
    screen.port = lines.port
    return ssc


def _running_total(new: list[int], old: int | None) -> int:
    return sum(new) + (old or 0)


def run_demo(port: int | None, seconds: float | None, feeder: bool) -> None:
    screen, done = _Screen(), threading.Event()
    with Live(console=Console(highlight=False), auto_refresh=False) as display:
        try:
            ssc = _start(9999 if port is None else port, screen, display)
        except OSError as error:
            if port is not None or error.errno != errno.EADDRINUSE:
                raise
            ssc = _start(0, screen, display)
        display.console.print(
            f"To add words, run [bold]nc 127.0.0.1 {screen.port}[/] in another terminal and type. "
            "Ctrl-C stops."
        )
        sender = threading.Thread(target=_feed, args=(screen.port, done), daemon=True)
        if feeder:
            sender.start()
        try:
            ssc.awaitTermination(seconds)
        finally:
            done.set()
            ssc.stop()
