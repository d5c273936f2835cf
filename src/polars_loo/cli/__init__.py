"""The command `polars-loo`."""

import gc
import os
import signal


def main() -> None:
    # Unwind as for Ctrl-C, so that temporary files are removed.
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    # Imports make many lasting objects, and scanning them is a tenth of a small job.
    gc.set_threshold(1_000_000)
    from polars_loo.cli.commands import app

    try:
        app()
    except SystemExit as end:
        if end.code:
            raise
    # All is flushed and closed. Freeing those objects one by one would only keep the user waiting.
    os._exit(0)
