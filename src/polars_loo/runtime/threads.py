"""Running tasks on our threads, and stopping them: Ctrl-C reaches only the main one."""

import contextvars
from collections.abc import Callable, Generator, Iterable
from concurrent.futures import CancelledError, ThreadPoolExecutor
from itertools import chain, islice

from polars_loo.config import settings
from polars_loo.errors import InputError


class CancelToken:
    """Set once nobody waits for a result any more, or for the one that it is part of."""

    def __init__(self) -> None:
        self.cancelled, self.parent = False, cancel_token.get()


cancel_token = contextvars.ContextVar[CancelToken | None]("cancel_token", default=None)


def check_wanted() -> None:
    token = cancel_token.get()
    while token and not token.cancelled:
        token = token.parent
    if token:
        raise CancelledError


def check_executor(executor: object) -> None:
    if executor is not None and not hasattr(executor, "submit"):
        raise InputError(
            "executor= takes a concurrent.futures.Executor, such as a ProcessPoolExecutor, and "
            f"{type(executor).__name__} has no submit method."
        )


def threaded_map[T, R](
    function: Callable[[T], R],
    items: Iterable[T],
    *,
    most: int | None = None,
    workers: int | None = None,
) -> Generator[R]:
    """Like `map`, on our threads, with at most `most` items under way."""
    workers = workers or min(settings().workers, most or settings().workers)
    items = iter(items)
    first = list(islice(items, 2))
    if workers == 1 or len(first) < 2:
        for item in chain(first, items):
            check_wanted()
            yield function(item)
        return
    context, token = contextvars.copy_context(), CancelToken()
    context.run(cancel_token.set, token)
    items = chain((first.pop(0) for _ in range(2)), items)
    # A pool per call: one that outlived the call would be dead in a forked child.
    pool = ThreadPoolExecutor(workers, thread_name_prefix="polars-loo")
    try:
        for result in pool.map(
            lambda item: context.copy().run(function, item),
            items,
            buffersize=max(1, (most or 2 * workers + 1) - 1),
        ):
            check_wanted()
            yield result
    finally:
        token.cancelled = True
        pool.shutdown(cancel_futures=True)
