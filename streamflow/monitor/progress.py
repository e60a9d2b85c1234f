"""A progress bar for a job that works off what its sources hold."""

from rich import progress
from rich.console import Console

from streamflow.engine import events
from streamflow.engine.program import Program
from streamflow.engine.reports import BatchReport, Gauges


def show_progress(program: Program) -> None:
    """If it is such a job, and there is a terminal to show it in."""
    if (console := Console(stderr=True)).is_terminal:
        bars = (each for each in program.listeners if isinstance(each, _Bars))
        if program.job and program.job.mode.available_now and not any(bars):
            program.watch(_Bars(console))


class _Bars:
    """One for each source."""

    def __init__(self, console: Console) -> None:
        self._tasks: dict[str, tuple[progress.TaskID, int | None]] = {}
        self._display = progress.Progress(
            progress.TextColumn("{task.description}", markup=False),
            progress.BarColumn(),
            progress.TaskProgressColumn(),
            progress.TextColumn("{task.fields[records]:,} records"),
            progress.TimeRemainingColumn(elapsed_when_finished=True),
            console=console,
            redirect_stdout=Console().is_terminal,  # or what is piped would go to the terminal
        )

    def __call__(self, event: events.Event) -> None:
        match event:
            case events.Pulse(gauges) | events.BatchCompleted(report=BatchReport(gauges=gauges)):
                self._update(gauges)
            case events.StreamingStopped():
                self._display.stop()

    def _update(self, gauges: Gauges) -> None:
        for id_, source in gauges.status.sources.items():
            left = gauges.lags[id_].amount if id_ in gauges.lags else 0
            if id_ not in self._tasks:
                self._display.start()
                self._tasks[id_] = self._display.add_task(id_, total=None, records=0), left or None
            task, total = self._tasks[id_]
            if source.ended and not source.pending:
                total, left = total or 1, 0
            done = total and max(0, total - left)
            records = source.received - source.pending
            self._display.update(task, total=total, completed=done, records=records)
