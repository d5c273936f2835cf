"""Running tasks on our threads."""

import contextvars
from collections import deque
from collections.abc import Callable, Generator, Iterable
from concurrent.futures import Future, ThreadPoolExecutor
from itertools import chain, islice

from polars_loo.config import settings
from polars_loo.runtime.cancel import check_wanted


def threaded_map[T, R](
    function: Callable[[T], R], items: Iterable[T], *, most: int | None = None
) -> Generator[R]:
    """Like `map`, on our threads, with at most `most` items under way."""
    workers = min(settings().workers, most or settings().workers)
    items = iter(items)
    first = list(islice(items, 2))
    if workers == 1 or len(first) < 2:
        for item in chain(first, items):
            check_wanted()
            yield function(item)
        return
    # A pool per call: one that outlived the call would be dead in a forked child.
    pool = ThreadPoolExecutor(workers, thread_name_prefix="polars-loo")
    pending: deque[Future[R]] = deque()
    try:
        for item in chain((first.pop(0) for _ in range(2)), items):
            check_wanted()
            pending.append(pool.submit(contextvars.copy_context().run, function, item))
            if len(pending) >= (most or 2 * workers + 1):
                yield pending.popleft().result()
        while pending:
            yield pending.popleft().result()
    finally:
        pool.shutdown(cancel_futures=True)
