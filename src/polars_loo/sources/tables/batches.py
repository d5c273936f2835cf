"""Reading a Polars frame a bounded batch at a time."""

from collections.abc import Iterator
from itertools import count

import polars as pl

from polars_loo.config import settings
from polars_loo.frames import row_bytes
from polars_loo.runtime.lazy import origin_of, stream


def read_batches(frame: pl.DataFrame | pl.LazyFrame) -> Iterator[pl.DataFrame]:
    origin = origin_of(frame)
    if isinstance(frame, pl.DataFrame):
        yield frame
    elif origin.in_memory:
        yield frame.collect(engine="in-memory")
    elif origin.in_files:
        # Polars reads ahead by rows, and in proportion to its threads; a slice bounds that.
        room = settings().memory_budget // (4 if pl.thread_pool_size() <= 4 else 8)
        window, start = max(1, room // row_bytes(frame)), 0
        for stop in count(window, window):
            for batch in stream(frame.slice(start, window)):
                start += batch.height
                yield batch
            if start < stop:
                break
    else:
        yield from stream(frame)
