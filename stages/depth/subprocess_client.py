"""The client side of the scripts in `scripts/`, each of which runs in its own interpreter."""

import subprocess
import tempfile
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

import numpy as np

from stages.depth.scripts.ipc import ArrayMessage, receive_message, send_message

SubprocessClient = Callable[..., ArrayMessage]
"""Sends its keyword arguments, which are arrays, to a script and returns the response."""


class SubprocessExitError(RuntimeError):
    """The script has exited. The message is the last line of its stderr, or its exit code."""


def get_server_path(server_name: str) -> Path:
    """Return the path of the script `server_name`, which is given without its extension."""
    return Path(__file__).with_name("scripts") / f"{server_name}.py"


@contextmanager
def start_subprocess(python: str | Path, server_name: str, *arguments: str) -> Iterator[SubprocessClient]:
    """Run `scripts/<server_name>.py` with the interpreter `python` until the context exits.

    Unlike multiprocessing, this never imports the caller's main module, and it can use another interpreter.
    """
    command = [python, get_server_path(server_name), *arguments]
    with (
        tempfile.TemporaryFile() as stderr,
        subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, stderr=stderr) as process,
    ):

        def send_request(**arrays: np.ndarray) -> ArrayMessage:
            assert process.stdin and process.stdout
            try:
                send_message(process.stdin, arrays)
                return receive_message(process.stdout)
            except (BrokenPipeError, EOFError):
                exit_code = process.wait()
                stderr.seek(0)
                lines = stderr.read().decode(errors="replace").strip().splitlines()
                reason = lines[-1] if lines and exit_code > 0 else f"it exited with code {exit_code}"
                raise SubprocessExitError(reason) from None

        try:
            yield send_request
        finally:
            process.kill()
            with suppress(BrokenPipeError):  # The last request may not have been read.
                process.communicate()
