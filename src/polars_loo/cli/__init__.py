"""The command `polars-loo`."""

import atexit
import gc
import signal


def main() -> None:
    # Unwind as for Ctrl-C, so that temporary files are removed.
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    # Imports make many lasting objects, and scanning them is a tenth of a small job.
    gc.set_threshold(1_000_000)
    atexit.register(gc.freeze)
    from .commands import app

    app()
