"""The command `polars-loo`."""

import gc
import io
import signal
import sys


def main() -> None:
    # Unwind as for Ctrl-C, so that temporary files are removed.
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    # Imports make many lasting objects, and scanning them is a tenth of a small job.
    gc.set_threshold(1_000_000)
    if isinstance(sys.stdout, io.TextIOWrapper):  # A terminal may lack the letters of a name.
        sys.stdout.reconfigure(errors="backslashreplace")
    from polars_loo.cli.commands import app

    try:
        app()
    finally:
        gc.freeze()  # Collecting those objects at the end would only keep the user waiting.
