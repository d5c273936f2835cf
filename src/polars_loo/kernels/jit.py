"""How every kernel is compiled. All that leans on numba's internals is here."""

import hashlib
import pickle
import sys
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from typing import Any

import llvmlite
import numba
import numpy as np
from numba.core import event
from numba.core.caching import FunctionCache
from numba.core.serialize import dumps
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


def _digest(*parts: bytes) -> str:
    return hashlib.sha256(b"".join(hashlib.sha256(part).digest() for part in parts)).hexdigest()


# All files, since a kernel holds the code of the steps that it calls.
_SOURCES = _digest(*(path.read_bytes() for path in sorted(Path(__file__).parent.rglob("*.py"))))


class _Cache(FunctionCache):
    """Machine code in files that are named by all that it depends on.

    Numba's own cache has an index, which it writes before the code, and it reuses file names. After
    a failed write or a race, that index points to other code.
    """

    def _file(self, signature: Any, codegen: Any) -> Path:
        versions = numba.__version__, llvmlite.__version__, np.__version__, sys.version
        settings = numba.config.BOUNDSCHECK, numba.config.OPT
        key = repr((_SOURCES, signature, codegen.magic_tuple(), versions, settings))
        name = f"{self._py_func.__module__}.{self._py_func.__name__}"
        return Path(self.cache_path, f"{name}.{_digest(key.encode())[:32]}.nbc")

    def load_overload(self, signature: Any, context: Any) -> Any:
        """Unlike numba's, this does not first import all that numba can compile."""
        try:
            saved = self._file(signature, context.codegen()).read_bytes()
        except OSError:
            return None
        checksum, _, code = saved.partition(b"\n")
        whole = checksum == _digest(code).encode()
        return self._impl.rebuild(context, pickle.loads(code)) if whole else None

    def save_overload(self, signature: Any, compiled: Any) -> None:
        if not self._impl.check_cachable(compiled):
            return
        code, path = dumps(self._impl.reduce(compiled)), self._file(signature, compiled.codegen)
        with suppress(OSError):  # A full disk should cost time, not the result.
            self._impl.locator.ensure_cache_path()
            with self._cache_file._open_for_write(path) as file:
                file.write(_digest(code).encode() + b"\n" + code)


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
