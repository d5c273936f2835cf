"""How every kernel is compiled."""

import sys
from collections.abc import Callable
from contextlib import suppress
from typing import Any, TypeVar

import numba
import numpy as np
from numba.core import event
from numpy.typing import NDArray

Floats = NDArray[np.float64]
Ints = NDArray[np.int64]
F = TypeVar("F", bound=Callable[..., Any])

_OPTIONS = {
    # Kernels run on our thread pool: numba's own threads break in forked and concurrent callers.
    "nogil": True,
    "error_model": "numpy",
    # Not `nnan` or `ninf`, which would delete the checks on the input.
    "fastmath": {"reassoc", "contract", "nsz"},
    # Kernels allocate nothing, so their slices need no reference counts.
    "_nrt": False,
    "no_cfunc_wrapper": True,
}


def kernel(function: F) -> F:
    """Compile a function that Python calls, and keep the machine code on disk if possible."""
    compiled = numba.njit(**_OPTIONS)(function)
    with suppress(RuntimeError):  # Nowhere to write: compile once per process instead.
        compiled.enable_caching()
    return compiled


def step(function: F) -> F:
    """Compile a function that only kernels call."""
    return numba.njit(no_cpython_wrapper=True, **_OPTIONS)(function)


def exact_step(function: F) -> F:
    """A step that depends on how it rounds, so that its arithmetic may not be reordered."""
    return numba.njit(no_cpython_wrapper=True, **_OPTIONS | {"fastmath": False})(function)


def readonly(array: NDArray[Any]) -> NDArray[Any]:
    """A read-only view. Numba would compile twice for writable and read-only (Arrow) input."""
    view = array.view()
    view.flags.writeable = False
    return view


class _CompileNotice(event.Listener):
    said = False

    def on_start(self, started: event.Event) -> None:
        if not self.said and started.data["dispatcher"].__module__.startswith(__package__):
            self.said = True
            print("polars-loo: compiling for first use, a few seconds...", file=sys.stderr)

    def on_end(self, ended: event.Event) -> None:
        pass


event.register("numba:compile", _CompileNotice())
