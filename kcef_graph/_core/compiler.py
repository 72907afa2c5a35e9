"""Compiling the core on first use, and keeping the result between processes.

Numba optimises a function again inside each of its callers, and theirs, which would take a minute.
So only a small `kernel` is built that way. A `routine` is built once, and called by its name.
"""

import hashlib
import signal
import sys
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import cache
from pathlib import Path
from typing import Any, TypeVar, cast

import llvmlite.binding
import numba
from llvmlite import ir
from numba.core import cgutils, event
from numba.core.typing import templates
from numba.extending import lower_builtin, register_jitable

from kcef_graph._common.parallel import lock_that_forks
from kcef_graph._core.structs import numba_type

Function = TypeVar("Function", bound=Callable[..., Any])

_ANNOUNCEMENT = "kcef-graph: compiling the core, once for this installation (about 20 s) ..."
_UNKEPT_ANNOUNCEMENT = (
    "kcef-graph: compiling the core (about 20 s). To keep the result, set NUMBA_CACHE_DIR to a "
    "folder that can be written ..."
)
_ARRAYS = {
    "vector": numba.types.Array(numba.float64, 1, "C", readonly=True),
    "matrix": numba.types.Array(numba.float64, 2, "C", readonly=True),
}


@cache
def source_digest() -> str:
    """Numba's cache watches only a function's own file, so names carry a hash of all of ours."""
    sources = (path.read_bytes() for path in sorted(Path(__file__).parent.glob("*.py")))
    return hashlib.sha256(b"".join(sources)).hexdigest()[:16]


def kernel(function: Function) -> Function:
    """Mark a function that only compiled code calls. It allocates nothing and never raises."""
    return cast(Function, register_jitable(error_model="numpy", _nrt=False)(function))


def _signature(function: Callable[..., Any]) -> Any:
    *arguments, result = map(numba_type, function.__annotations__.values())
    return result(*arguments)


def _symbol(function: Callable[..., Any]) -> str:
    return f"{function.__module__}.{function.__name__}.{source_digest()}".replace(".", "_")


@contextmanager
def _deferring_ctrl_c() -> Iterator[None]:
    """LLVM calls back into Python, where an interrupt would be lost. A second one does not wait."""
    handler = signal.getsignal(signal.SIGINT)
    if threading.current_thread() is not threading.main_thread() or not callable(handler):
        yield
        return
    caught = []

    def defer(number: int, frame: Any) -> None:
        caught.append((number, frame))
        signal.signal(signal.SIGINT, handler)

    signal.signal(signal.SIGINT, defer)
    try:
        yield
    finally:
        signal.signal(signal.SIGINT, handler)
    if caught:
        handler(*caught[0])


class _Builder(event.Listener):  # type: ignore[misc]
    """Compiles or loads each routine once in a process. Only a compilation is announced."""

    def __init__(self) -> None:
        self.waiting: list[Callable[..., Any]] = []
        self._built: list[Any] = []
        self._entries: dict[Callable[..., Any], Any] = {}
        self._lock = lock_that_forks()
        self._announcement = _ANNOUNCEMENT
        self._has_announced = False

    def on_start(self, _: object) -> None:
        if not self._has_announced and sys.stderr is not None:
            print(self._announcement, file=sys.stderr, flush=True)
        self._has_announced = True

    def on_end(self, _: object) -> None:
        pass

    def _cached(
        self, decorator: Any, function: Callable[..., Any], types: Any, **options: Any
    ) -> Any:
        function.__qualname__ = _symbol(function)
        try:
            return decorator(types, cache=True, error_model="numpy", **options)(function)
        except (RuntimeError, OSError):  # no folder for the cache can be written
            self._announcement = _UNKEPT_ANNOUNCEMENT
            return decorator(types, error_model="numpy", **options)(function)

    def _build_routine(self, function: Callable[..., Any]) -> None:
        built = self._cached(numba.cfunc, function, _signature(function), _nrt=False)
        self._built.append(built)
        llvmlite.binding.add_symbol(_symbol(function), built.address)

    def build(self, function: Callable[..., Any], arguments: tuple[Any, ...]) -> Any:
        """A function for Python, after every routine that has been defined so far."""
        if function in self._entries:
            return self._entries[function]
        with self._lock, event.install_listener("numba:compile", self):
            while self.waiting:
                with _deferring_ctrl_c():
                    self._build_routine(self.waiting[0])
                    del self.waiting[0]
            if function not in self._entries:
                with _deferring_ctrl_c():
                    entry = self._cached(numba.njit, function, arguments, nogil=True)
                    self._entries[function] = entry
            return self._entries[function]


_BUILDER = _Builder()


def routine(function: Function) -> Function:
    """A `kernel` with the types of its annotations. Define it before those that call it."""
    signature = _signature(function)

    template = templates.make_concrete_template(function.__name__, function, [signature])
    templates.infer_global(function, numba.types.Function(template))

    @lower_builtin(function, *signature.args)
    def _(context: Any, builder: Any, call: Any, values: Any) -> Any:
        result = context.get_value_type(signature.return_type)
        kind = ir.FunctionType(result, [value.type for value in values])
        return builder.call(
            cgutils.get_or_insert_function(builder.module, kind, _symbol(function)), values
        )

    _BUILDER.waiting.append(function)
    return function


class Entry:
    """A function that Python calls. It releases the GIL, and is built when first needed.

    `arguments` names each type: int, float, or a contiguous vector or matrix of floats.
    """

    def __init__(self, function: Callable[..., Any], arguments: str) -> None:
        self._function = function
        self._arguments = tuple(
            _ARRAYS.get(name) or numba_type({"int": int, "float": float}[name])
            for name in arguments.split()
        )

    @property
    def compiled(self) -> Any:
        """Other compiled code may call this too."""
        return _BUILDER.build(self._function, self._arguments)
