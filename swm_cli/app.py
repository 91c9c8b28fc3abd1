"""The command table and the exit codes."""

import errno
import gc
import importlib
import os
import signal
import sys
import threading
from types import FrameType
from typing import NoReturn

import typer

from stages.errors import InputError
from stages.memory import share_heap
from swm_cli import commands, display

COMMANDS = (
    "ingest depth index generate interpolate pair synth train evaluate inspect check remove exchange demo"
)

_GRACE_S = 3.0
_NO_ROOM = errno.ENOSPC, errno.EDQUOT, errno.EFBIG
_RESUME = "What was finished is kept: the same command goes on from there."

app = typer.Typer(no_args_is_help=True, add_completion=False, pretty_exceptions_enable=False)


@app.callback()
def swm() -> None:
    """Geotagged street photos, a route and a prompt become video of that street."""


for name in COMMANDS.split():
    app.command(name)(importlib.import_module(f"{commands.__name__}.{name}").command)


def main() -> None:
    # Threads that spin while they wait would take the cores from the video encoder and the renderer.
    os.environ.setdefault("OMP_WAIT_POLICY", "PASSIVE")
    # Imports make millions of objects that stay. Walking them again and again takes seconds.
    gc.set_threshold(100_000)
    share_heap()
    display.capture_warnings()
    stop = _Stop()
    try:
        app()
    except BaseException as error:
        # Compiled code turns an interrupt into errors of other kinds.
        if stop.code:
            _exit(f"Stopped. {_RESUME}", stop.code)
        if isinstance(error, InputError):
            _exit(f"Error: {error}", 2)
        if isinstance(error, OSError) and error.errno in _NO_ROOM:
            where = f" for {error.filename}" if error.filename else ""
            _exit(f"Error: The disk has no room{where} ({error.strerror}). Free some. {_RESUME}", 1)
        if isinstance(error, OSError):
            _exit(f"Error: {error}", 1)
        raise


class _Stop:
    """Ctrl-C and SIGTERM unwind the command. As a kill is safe too, nothing gets long to do so."""

    def __init__(self) -> None:
        self.code = 0
        for number in signal.SIGINT, signal.SIGTERM:
            if signal.getsignal(number) != signal.SIG_IGN:
                signal.signal(number, self._on_signal)

    def _on_signal(self, number: int, frame: FrameType | None) -> None:
        if self.code:
            self._at_once()
        self.code = 128 + number
        sys.unraisablehook = lambda _: None  # the interrupt may land in a finaliser, which cannot pass it on
        timer = threading.Timer(_GRACE_S, self._at_once)
        timer.daemon = True
        timer.start()
        raise KeyboardInterrupt

    def _at_once(self) -> NoReturn:
        display.console.show_cursor()
        os._exit(self.code)


def _exit(message: str, code: int) -> NoReturn:
    display.console.print(message, style="red")
    sys.exit(code)
