"""How every kernel is compiled."""

import sys
import zlib
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from typing import Any

import numba
import numpy as np
from numba.core import event
from numba.core.caching import FunctionCache
from numpy.typing import NDArray

Floats = NDArray[np.float64]
Ints = NDArray[np.int64]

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


_SOURCES = sum(zlib.crc32(path.read_bytes()) for path in Path(__file__).parent.rglob("*.py"))


class _Cache(FunctionCache):
    def _index_key(self, signature: Any, codegen: Any) -> tuple[Any, ...]:
        """Numba's own key misses edits to a callee in another file, and bounds checking."""
        return *super()._index_key(signature, codegen), _SOURCES, bool(numba.config.BOUNDSCHECK)

    def load_overload(self, signature: Any, context: Any) -> Any:
        """Numba would first import all that it can compile, which outlasts a small job."""
        with self._guard_against_spurious_io_errors():
            return self._load_overload(signature, context)

    def save_overload(self, signature: Any, compiled: Any) -> None:
        with suppress(OSError):  # A full disk should cost time, not the result.
            super().save_overload(signature, compiled)


def kernel[F: Callable[..., Any]](function: F) -> F:
    """Compile a function that Python calls, and keep the machine code on disk if possible."""
    compiled = numba.njit(**_OPTIONS)(function)
    with suppress(RuntimeError):  # Nowhere to write: compile once per process instead.
        compiled._cache = _Cache(function)
    return compiled


def step[F: Callable[..., Any]](function: F) -> F:
    """Compile a function that only kernels call."""
    return numba.njit(no_cpython_wrapper=True, **_OPTIONS)(function)


def exact_step[F: Callable[..., Any]](function: F) -> F:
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
        # Other libraries compile too, some of them functions that have no module.
        if not self.said and str(started.data["dispatcher"].__module__).startswith(__package__):
            self.said = True
            print("polars-loo: compiling for first use, a few seconds...", file=sys.stderr)

    def on_end(self, ended: event.Event) -> None:
        pass


event.register("numba:compile", _CompileNotice())
