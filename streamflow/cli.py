"""The `streamflow` command."""

import click

from streamflow.demo import run_demo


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
