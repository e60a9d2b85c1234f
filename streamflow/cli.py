"""The `streamflow` command."""

import os
import threading
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, ExitStack, contextmanager, nullcontext, suppress
from typing import Any

import click
import orjson

from streamflow.checkpoint.inspection import Inspection
from streamflow.core import launch
from streamflow.core.errors import CheckpointError, StreamingError
from streamflow.demo import run_demo
from streamflow.launcher import LaunchError, run_file
from streamflow.monitor import require_web
from streamflow.monitor.folders import folder_at
from streamflow.monitor.history import History
from streamflow.monitor.live import Live
from streamflow.monitor.progress import show_progress
from streamflow.monitor.server import Address, serving

_PARTITIONS_SHOWN = 20
_UI_PORT, _HISTORY_PORT = 4040, 18080  # as Spark's


def _address_options(prefix: str, usual_port: int) -> Callable[[Any], Any]:
    host = click.option(
        f"--{prefix}host",
        default="127.0.0.1",
        show_default=True,
        help="Where the pages are served. Beyond loopback, set STREAMFLOW_UI_TOKEN.",
    )
    port = click.option(
        f"--{prefix}port",
        type=click.IntRange(0, 65535),
        help=f"Their port.  [default: {usual_port}, or any free one if that is taken]",
    )
    return lambda command: host(port(command))


@contextmanager
def _served(
    what: str, new_app: Callable[[str | None], Any], host: str, port: int | None, usual_port: int
) -> Iterator[None]:
    token = os.environ.get("STREAMFLOW_UI_TOKEN") or None
    with ExitStack() as stack:
        try:
            require_web(what)
            url = stack.enter_context(
                serving(new_app(token), Address(host, port, token), usual_port)
            )
        except (ModuleNotFoundError, StreamingError) as error:
            raise click.ClickException(str(error)) from error
        click.echo(f"{what} is at {url}" + "?token=..." * bool(token), err=True)
        yield


def _dashboard(host: str, port: int | None) -> AbstractContextManager[None]:
    def new_app(token: str | None) -> Any:
        from streamflow.monitor.apps import live_app

        launch.watchers.append((live := Live()).follow)
        return live_app(live, token)

    return _served("The dashboard", new_app, host, port, _UI_PORT)


@click.group()
@click.version_option(package_name="streamflow-asyncio")
def main() -> None:
    """Spark Streaming's model as an asyncio library."""


@main.command()
@click.option(
    "--port",
    type=click.IntRange(0, 65535),
    help="Port to listen on.  [default: 9999, or any free one if that is taken]",
)
@click.option(
    "--seconds",
    type=click.FloatRange(0, min_open=True),
    help="Stop after this long.  [default: at Ctrl-C]",
)
@click.option("--feeder/--no-feeder", default=True, help="Whether to send sample sentences.")
@click.option(
    "--ui/--no-ui", default=None, help="Serve the dashboard.  [default: if it is installed]"
)
@_address_options("ui-", _UI_PORT)
def demo(
    port: int | None,
    seconds: float | None,
    feeder: bool,
    ui: bool | None,
    ui_host: str,
    ui_port: int | None,
) -> None:
    """Count words live, from a built-in feeder and from whatever you type into nc."""
    if ui is None:
        try:
            require_web("The dashboard")
        except ModuleNotFoundError as error:
            click.echo(error, err=True)
        else:
            ui = True
    try:
        with _dashboard(ui_host, ui_port) if ui else nullcontext():
            run_demo(port, seconds, feeder)
    except OSError as error:
        raise click.ClickException(str(error)) from error


@main.command()
@click.argument("target", metavar="FILE[:NAME]")
@click.argument("arguments", nargs=-1)
@click.option("--master", help="Where it runs, whatever the file says: local, local[4], ray, ...")
@click.option("--checkpoint", help="A directory or URL, in the place of any that the file names.")
@click.option("--available-now", is_flag=True, help="Work off what the sources hold now, and end.")
@click.option("--event-log", help="A directory or URL to keep events in, for `streamflow history`.")
@click.option("--ui", is_flag=True, help="Serve the dashboard.")
@_address_options("ui-", _UI_PORT)
def run(
    target: str,
    arguments: tuple[str, ...],
    master: str | None,
    checkpoint: str | None,
    available_now: bool,
    event_log: str | None,
    ui: bool,
    ui_host: str,
    ui_port: int | None,
) -> None:
    """Run the StreamingContext in FILE until its sources end, or SIGTERM or Ctrl-C drains it.

    NAME picks a context, or a function that returns one. ARGUMENTS, after --, go to sys.argv.
    """
    launch.master, launch.checkpoint, launch.available_now = master, checkpoint, available_now
    launch.event_log = event_log
    launch.watchers.append(show_progress)
    try:
        with _dashboard(ui_host, ui_port) if ui or ui_port is not None else nullcontext():
            run_file(target, list(arguments))
    except (LaunchError, CheckpointError) as error:
        if hasattr(error, "__notes__"):  # it is of a batch, and not of how the job was started
            raise
        raise click.ClickException(str(error)) from error


@main.command()
@click.argument("directory")
@_address_options("", _HISTORY_PORT)
def history(directory: str, host: str, port: int | None) -> None:
    """Serve the runs whose event logs are in DIRECTORY, which may be a URL."""

    def new_app(token: str | None) -> Any:
        from streamflow.monitor.apps import history_app

        (runs := History(folder_at(directory))).parts()  # which raises if it is missing
        return history_app(runs, token)

    with _served("The history", new_app, host, port, _HISTORY_PORT), suppress(KeyboardInterrupt):
        threading.Event().wait()


@main.command()
@click.argument("path")
@click.option("--key", help="Show this key's value instead: text, or a literal such as '(1, 2)'.")
@click.option("--json", "as_json", is_flag=True, help="Print the summary as JSON.")
def inspect(path: str, key: str | None, as_json: bool) -> None:
    """Show what the checkpoint in PATH holds. Changes nothing, and is safe beside its job."""
    if key is not None and as_json:
        raise click.UsageError("--json is for the summary; a key's value need not be JSON")
    try:
        inspection = Inspection(path)
        if key is not None:
            _show_key(inspection, key)
        elif as_json:
            options = (
                orjson.OPT_INDENT_2 | orjson.OPT_PASSTHROUGH_DATACLASS | orjson.OPT_NON_STR_KEYS
            )
            click.echo(orjson.dumps(inspection.summary(), str, options))
        else:
            _show_summary(inspection.summary())
    except (CheckpointError, ValueError) as error:
        raise click.ClickException(str(error)) from error


def _show_key(inspection: Inspection, text: str) -> None:
    if not (found := list(inspection.values_of(text))):
        raise click.ClickException(f"no operator holds the key {text!r}")
    for operator, key, time, value in found:
        click.echo(
            f"{operator}  {key!r}: {value!r}" + (f"  in the batch of {time}" if time else "")
        )


def _show_summary(summary: dict[str, Any]) -> None:
    click.echo("job {job}, format {format}, {bytes:,} bytes".format(**summary))
    last, unfinished = summary["last_batch"], summary["unfinished_batch"]
    click.echo("last batch: " + ("{id} at {time}".format(**last) if last else "none"))
    if unfinished:
        click.echo("unfinished batch: {id} at {time}".format(**unfinished))
    for name, source in summary["sources"].items():
        click.echo(f"\nsource {name}" + (f" ({source['origin']})" if source["origin"] else ""))
        if isinstance(position := source["position"], int):
            click.echo(f"  position: record {position:,}")
            click.echo(f"  records in the log: {source['logged_records']:,}")
            continue
        if (more := len(position) - _PARTITIONS_SHOWN) > 0:
            click.echo(f"  ({more:,} earlier partitions; --json lists them all)")
        for partition, at in list(position.items())[-_PARTITIONS_SHOWN:]:
            click.echo(f"  position in {partition!r}: {at}")
    for operator in summary["operators"].values():
        counts = (
            f"{operator[u]:,} {u}" for u in ("keys", "records", "bytes") if operator[u] is not None
        )
        click.echo(f"\noperator {operator['state']} ({operator['kind']})\n  {', '.join(counts)}")
        if operator["watermark"] is not None:
            click.echo(f"  watermark: {operator['watermark']:.15g}")
