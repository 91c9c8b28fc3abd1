"""Named arrays over a pipe. A message is an 8-byte length followed by an .npz file."""

import io
import os
import sys
from collections.abc import Callable
from contextlib import suppress
from typing import IO, Any

import numpy as np

ArrayMessage = dict[str, Any]


def send_message(pipe: IO[bytes], arrays: ArrayMessage) -> None:
    """Write `arrays` to `pipe` as an npz archive, preceded by its byte count as 8 big-endian bytes."""
    buffer = io.BytesIO()
    np.savez(buffer, **arrays)
    pipe.write(buffer.tell().to_bytes(8, "big"))
    pipe.write(buffer.getbuffer())
    pipe.flush()


def receive_message(pipe: IO[bytes]) -> ArrayMessage:
    """Read the next message from `pipe`. Raises EOFError if the other end has closed it."""
    length = int.from_bytes(pipe.read(8), "big")
    return dict(np.load(io.BytesIO(pipe.read(length))))


def serve_requests(create_handler: Callable[[], Callable[..., ArrayMessage]]) -> None:
    """Respond to the messages on stdin with the function that `create_handler` returns.

    Everything that libraries print is redirected to stderr, so that it cannot corrupt the responses.
    """
    responses = os.fdopen(os.dup(1), "wb")
    os.dup2(2, 1)
    sys.stdout = sys.stderr
    handler = create_handler()
    with suppress(EOFError):
        while True:
            send_message(responses, handler(**receive_message(sys.stdin.buffer)))
