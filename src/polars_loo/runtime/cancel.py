"""Stopping work on other threads: Ctrl-C reaches only the main one."""

from concurrent.futures import CancelledError
from contextvars import ContextVar


class CancelToken:
    """Whether anyone still waits for a result."""

    gone = False


interest: ContextVar[CancelToken | None] = ContextVar("interest", default=None)


def check_wanted() -> None:
    if (caller := interest.get()) and caller.gone:
        raise CancelledError
