"""A progress bar on stderr, for work that turns out to be long."""

import sys
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager

from polars_loo.config import settings

_DELAY_SECONDS = 1.0
# One bar at a time: nested and concurrent work stays quiet.
_terminal = threading.Lock()


@contextmanager
def progress(
    description: str, total: int | Callable[[], int | None]
) -> Iterator[Callable[[int], None]]:
    """Yield a function to call with each amount done. A total that is callable may go unasked."""
    wanted = settings().progress
    if wanted is None:
        wanted = sys.stderr is not None and sys.stderr.isatty()
    started, done = time.monotonic(), 0
    draw: Callable[[int], None] | None = None

    def advance(amount: int) -> None:
        nonlocal done, draw
        done += amount
        due = wanted and not draw and time.monotonic() - started > _DELAY_SECONDS
        if due and _terminal.acquire(blocking=False):
            stack.callback(_terminal.release)
            draw = _start_bar(description, total() if callable(total) else total, stack)
        if draw:
            draw(done)

    with ExitStack() as stack:
        yield advance


def _start_bar(description: str, total: int | None, stack: ExitStack) -> Callable[[int], None]:
    from rich import progress as bars
    from rich.console import Console

    console = Console(stderr=True)
    bar = bars.Progress(
        bars.TextColumn("{task.description}", markup=False),
        bars.BarColumn(),
        bars.TaskProgressColumn(),
        bars.TimeRemainingColumn(),
        console=console,
        transient=console.is_terminal,
        redirect_stdout=False,
    )
    task = stack.enter_context(bar).add_task(description, total=total)
    return lambda done: bar.update(task, completed=done)
