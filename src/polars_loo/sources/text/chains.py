"""Noticing that a text file was cut between two rows, which only its chains' lengths show."""

import threading
from collections import Counter
from collections.abc import Mapping
from typing import Any

from polars_loo.errors import InputError, counted, shown

Lengths = Mapping[tuple[str | None, Any], int]
"""The number of draws by model and chain."""


def check_equal_chains(lengths: Lengths, owner: str) -> None:
    by_model: dict[str | None, dict[Any, int]] = {}
    # Sorted, so that the message does not depend on which thread counted first.
    for (model, chain), length in sorted(lengths.items(), key=str):
        by_model.setdefault(model, {})[chain] = length
    for model, chains in by_model.items():
        short, long = (pick(chains, key=chains.__getitem__) for pick in (min, max))
        if chains[short] < chains[long]:
            of_model = f" of model {model!r}" if len(by_model) > 1 else ""
            raise InputError(
                f"{owner}: chain {shown(short)}{of_model} has {counted(chains[short], 'draw')} "
                f"and chain {shown(long)} has {chains[long]:,}, as when a file is cut short. "
                'Write it again, or pass on_truncated="keep" to use chains of unequal length.'
            )


class Tally:
    """Adds up the chains of batches that end in any order, and checks them after the last."""

    def __init__(self, owner: str) -> None:
        self._owner, self._lock = owner, threading.Lock()
        self._lengths: Counter[tuple[str | None, Any]] = Counter()
        self._awaited = 1  # The call of `finish`.

    def expect_batch(self) -> None:
        with self._lock:
            self._awaited += 1

    def add(self, lengths: Lengths) -> None:
        with self._lock:
            self._lengths.update(lengths)
            self._awaited -= 1
            if not self._awaited:
                check_equal_chains(self._lengths, self._owner)

    def finish(self) -> None:
        """No more batches will be expected."""
        self.add({})
