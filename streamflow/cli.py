"""The `streamflow` command."""

from typing import Any

import click
import orjson

from streamflow.checkpoint.inspection import Inspection
from streamflow.core import launch
from streamflow.core.errors import CheckpointError
from streamflow.demo import run_demo
from streamflow.launcher import LaunchError, run_file

_PARTITIONS_SHOWN = 20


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
def demo(port: int | None, seconds: float | None, feeder: bool) -> None:
    """Count words live, from a built-in feeder and from whatever you type into nc."""
    try:
        run_demo(port, seconds, feeder)
    except OSError as error:
        raise click.ClickException(str(error)) from error


@main.command()
@click.argument("target", metavar="FILE[:NAME]")
@click.argument("arguments", nargs=-1)
@click.option("--master", help="Where it runs, whatever the file says: local, local[4], ray, ...")
@click.option("--checkpoint", help="A directory or URL, in the place of any that the file names.")
@click.option("--available-now", is_flag=True, help="Work off what the sources hold now, and end.")
def run(
    target: str,
    arguments: tuple[str, ...],
    master: str | None,
    checkpoint: str | None,
    available_now: bool,
) -> None:
    """Run the StreamingContext in FILE until its sources end, or SIGTERM or Ctrl-C drains it.

    NAME picks a context, or a function that returns one. ARGUMENTS, after --, go to sys.argv.
    """
    launch.master, launch.checkpoint, launch.available_now = master, checkpoint, available_now
    try:
        run_file(target, list(arguments))
    except LaunchError as error:
        raise click.ClickException(str(error)) from error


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
