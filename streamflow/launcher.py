"""`streamflow run`: finding the job in a file, and running it as a process's main job."""

import ast
import inspect
import os
import signal
import sys
import time
from pathlib import Path
from types import CodeType, FrameType, ModuleType
from typing import Any

import anyio

from streamflow.context import Context
from streamflow.core import arguments, launch
from streamflow.streaming import StreamingContext, every_context

_GUARDS = ("__name__ == '__main__'", "'__main__' == __name__")
_ECHO_SECONDS = 0.1  # `timeout` and others signal a process, and then its group


class LaunchError(Exception):
    """The command cannot tell what to run."""


def run_file(target: str, argv: list[str]) -> None:
    file, colon, name = target.rpartition(":")
    if not (colon and name.isidentifier()):
        file, name = target, ""
    if launch.master:
        try:
            Context().stop()
        except (ValueError, ModuleNotFoundError) as error:
            raise LaunchError(str(error)) from error
    sys.argv = [file, *argv]
    stopper = _Stopper()
    names, guards = _run_but_for_guards(Path(file))
    if not (name or _contexts_in(names) or launch.has_begun):
        exec(guards, names)
    if launch.has_begun:  # the file has started its job itself, as a PySpark script does
        for ssc in every_context():
            if ssc._background:
                ssc.awaitTermination()
        return
    chosen = _chosen(names, file, name)
    is_forgetful = (
        isinstance(chosen, StreamingContext) and not chosen._program.new_journal(bool).durable
    )
    if is_forgetful and "checkpoint" in guards.co_names and not launch.checkpoint:
        raise LaunchError(
            f"{file} sets a checkpoint under its __main__ guard, which is not run. Move that line "
            "out, or pass --checkpoint"
        )
    anyio.run(_run, chosen, stopper, backend_options={"use_uvloop": os.name != "nt"})


class _Stopper:
    """The first signal drains every job, or exits if none has begun. A second exits at once."""

    def __init__(self) -> None:
        self._signalled: float | None = None
        self.listen()

    def listen(self) -> None:
        for number in (signal.SIGINT, signal.SIGTERM):
            signal.signal(number, self._handle)

    def _handle(self, number: int, _: FrameType | None) -> None:
        if self._signalled is not None:
            if time.monotonic() - self._signalled > _ECHO_SECONDS:
                os._exit(128 + number)
            return
        if not StreamingContext.getActive():
            raise SystemExit(128 + number)
        self._signalled = time.monotonic()
        os.write(2, b"finishing the records that were accepted; a second signal exits at once\n")
        for ssc in every_context():
            ssc.requestStop()


def _run_but_for_guards(path: Path) -> tuple[dict[str, Any], CodeType]:
    """As `__main__`, since a checkpoint knows classes by their module, and `python` may have it."""
    if not path.is_file():
        raise LaunchError(f"there is no file {path}")
    module = sys.modules["__main__"] = ModuleType("__main__")
    module.__file__ = file = str(path.absolute())
    sys.path.insert(0, str(path.absolute().parent))
    tree, guarded = ast.parse(path.read_bytes(), file), ast.Module([], [])
    for statement in tree.body:
        if isinstance(statement, ast.If) and ast.unparse(statement.test) in _GUARDS:
            guarded.body += statement.body
            statement.body = [ast.copy_location(ast.Pass(), statement)]
    exec(compile(tree, file, "exec"), vars(module))
    return vars(module), compile(guarded, file, "exec")


def _contexts_in(names: dict[str, Any]) -> dict[StreamingContext, str]:
    return {value: name for name, value in names.items() if isinstance(value, StreamingContext)}


def _chosen(names: dict[str, Any], file: str, name: str) -> Any:
    if name:
        if name not in names:
            raise LaunchError(f"{file} has nothing named {name!r}")
        return names[name]
    found = _contexts_in(names)
    if len(found) == 1:
        return next(iter(found))
    if found:
        choices = " or ".join(f"{file}:{each}" for each in found.values())
        raise LaunchError(f"{file} has several StreamingContexts; run {choices}")
    raise LaunchError(
        f"{file} makes no StreamingContext at its top level. If a function returns one, name "
        f"that: {file}:function"
    )


async def _run(chosen: Any, stopper: _Stopper) -> None:
    if callable(chosen) and not arguments.accepts(chosen, 0):
        raise LaunchError(f"{chosen!r} must take no arguments; it can read sys.argv")
    ssc = chosen() if callable(chosen) else chosen
    if inspect.isawaitable(ssc):
        ssc = await ssc
    if not isinstance(ssc, StreamingContext):
        raise LaunchError(f"expected a StreamingContext, or a function that returns one: {ssc!r}")
    stopper.listen()  # again, since ray.init() takes SIGTERM for itself
    await ssc.run()
