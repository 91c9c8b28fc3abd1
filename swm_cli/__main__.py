"""The entry point. It handles SIGINT and SIGTERM before it imports anything slow."""

import atexit
import os
import signal
import sys


def main() -> None:
    for signal_number in signal.SIGINT, signal.SIGTERM:
        if signal.getsignal(signal_number) != signal.SIG_IGN:
            signal.signal(signal_number, _exit_during_startup)

    exit_code: int | None = None

    @atexit.register  # first, so that it runs after the exit handlers of the libraries
    def skip_teardown() -> None:
        """Collecting torch's objects takes a second, and triton reports leaks if `gc.freeze` prevents it."""
        if exit_code is not None:
            sys.stdout.flush()
            sys.stderr.flush()
            os._exit(exit_code)

    from swm_cli import app

    try:
        app.main()
    except SystemExit as error:
        exit_code = error.code if isinstance(error.code, int) else None
        raise
    except KeyboardInterrupt:  # raised before or after the block in which `app.main` handles it
        sys.exit(128 + signal.SIGINT)


def _exit_during_startup(signal_number: int, _frame: object) -> None:
    """No work has begun, so nothing has to be unwound."""
    os.write(2, b"Stopped.\n")
    os._exit(128 + signal_number)


if __name__ == "__main__":
    main()
