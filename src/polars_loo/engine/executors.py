"""What the workers of a user's executor need."""

from dataclasses import replace

from polars_loo.config import Settings, settings
from polars_loo.errors import InputError


def check_executor(executor: object) -> None:
    if executor is not None and not hasattr(executor, "submit"):
        raise InputError(
            "executor= takes a concurrent.futures.Executor, such as a ProcessPoolExecutor, and "
            f"{type(executor).__name__} has no submit method."
        )


def worker_settings() -> Settings:
    """Ours, for an executor's worker: it shares the cores with others, and shows no progress."""
    return replace(settings(), threads=settings().threads or 1, progress=False)
