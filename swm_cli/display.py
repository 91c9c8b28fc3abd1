"""Messages, progress bars and reports in the terminal. Only `--json` output goes to stdout."""

import json
import logging
import re
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from typing import Any

from rich.console import Console
from rich.markup import escape
from rich.progress import MofNCompleteColumn, Progress, TimeElapsedColumn
from rich.text import Text

from stages.progress import tracker

# C0 and C1 controls except the line feed, Unicode's line separators and bidirectional overrides, and the
# surrogates that stand for the bytes of a non-UTF-8 file name.
_UNPRINTABLE = re.compile(r"[\x00-\x09\x0b-\x1f\x7f-\x9f\u2028-\u202e\u2066-\u2069\ud800-\udfff]")


def escape_controls(text: str) -> str:
    """`text` with Python escapes in place of the characters that a terminal would interpret."""
    return _UNPRINTABLE.sub(lambda match: match[0].encode("unicode_escape").decode(), text)


class _EscapingConsole(Console):
    """Escapes every `str` that it prints. The caller escapes the content of a `Text`."""

    def render_str(self, text: str, **options: Any) -> Text:
        return super().render_str(escape_controls(text), **options)


console = _EscapingConsole(stderr=True, markup=False, highlight=False, emoji=False, soft_wrap=True)


class _Messages(logging.Handler):
    def emit(self, record: logging.LogRecord) -> None:
        console.print(record.getMessage(), style="yellow" if record.levelno >= logging.WARNING else None)


def capture_warnings() -> None:
    """Print Python warnings, and log records that have no handler, through `console`."""
    logging.lastResort = _Messages(logging.WARNING)
    logging.getLogger("py.warnings").handlers = [logging.lastResort]
    logging.captureWarnings(True)


@contextmanager
def working() -> Iterator[None]:
    """Show the stages' progress and log messages while the block runs."""
    columns = *Progress.get_default_columns(), MofNCompleteColumn(), TimeElapsedColumn()
    bars = Progress(*columns, console=console, transient=True, disable=not console.is_terminal)

    def show(items: Iterable[Any], description: str, total: int | None) -> Iterator[Any]:
        task = bars.add_task(escape(escape_controls(description)), total=total)
        for item in items:
            yield item
            bars.advance(task)
        bars.remove_task(task)

    log, handler, token = logging.getLogger("stages"), _Messages(), tracker.set(show)
    log.setLevel(logging.INFO)
    log.addHandler(handler)
    try:
        with bars:
            yield
    finally:
        log.removeHandler(handler)
        tracker.reset(token)


def finish(report: Any, summary: str, as_json: bool) -> None:
    """Say what a command did, and print its report if asked."""
    from stages.store.files import plain

    console.print(summary, style="green")
    if as_json:
        print(json.dumps(report, default=plain))
