"""Decorators that compile hot loops with numba, release the GIL, and cache the machine code on disk.

The cache subclasses private classes of numba, because `cache=True` is unsafe for concurrent processes and
ignores edits to the files that a kernel inlines. tests/runtime/test_jit.py fails if those classes change.
"""

import fcntl
import hashlib
import os
import re
import tempfile
import time
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from functools import cache, partial
from pathlib import Path
from typing import Any

import numba
from llvmlite import binding as llvm
from numba.core import caching
from numba.core.compiler_lock import global_compiler_lock
from numba.core.runtime import rtsys

from covey.runtime.console import log_message
from covey.runtime.jit_pipeline import KernelDispatcher

_NUMBA_CONFIG: Any = numba.config
_COMPILE_LOCK_TIMEOUT_SECONDS = 30
_COMPILE_LOCK_POLL_SECONDS = 0.02
_PACKAGE_PARENT = Path(__file__).parents[2]
# A kernel can use only eager, top-level imports. The groups are the module and the imported names.
_IMPORT_PATTERN = re.compile(rb"\nfrom (covey[\w.]*) import (\([^)]*\)|.*)")


@cache
def _find_cache_root() -> Path | None:
    """Return the first candidate directory that is writable and owned by this user."""
    candidates = [
        os.environ.get("NUMBA_CACHE_DIR"),
        Path(os.environ.get("XDG_CACHE_HOME") or os.path.expanduser("~/.cache"), "covey"),
        Path(tempfile.gettempdir(), f"covey-{os.getuid()}"),
    ]
    for directory in map(Path, filter(None, candidates)):
        with suppress(OSError):
            directory.mkdir(mode=0o700, parents=True, exist_ok=True)
            # Cached code is executed, so another user's directory is not trusted.
            if directory.stat().st_uid == os.getuid():
                tempfile.TemporaryFile(dir=directory).close()
                return directory
    return None


@cache
def _scan_source_file(path: str) -> tuple[bytes, list[str]]:
    """Return the digest of a source file, and the paths of the covey modules that it imports eagerly."""
    source, imported_paths = Path(path).read_bytes(), []
    for module, names in _IMPORT_PATTERN.findall(b"\n" + source):
        stem = os.path.join(_PACKAGE_PARENT, *module.decode().split("."))
        submodules = re.findall(r"\w+", names.decode()) if os.path.isdir(stem) else []
        imported_paths += [f"{stem}.py", *(f"{stem}/{name}.py" for name in submodules)]
    return hashlib.sha256(source).digest(), list(filter(os.path.isfile, imported_paths))


@cache
def compute_cache_key(path: str) -> str:
    """Return a hash of the source file `path` and of every covey module that it imports, transitively."""
    digests, pending_paths = {}, [path]
    while pending_paths:
        if (next_path := pending_paths.pop()) not in digests:
            digests[next_path], imported_paths = _scan_source_file(next_path)
            pending_paths += imported_paths
    options = f"{numba.__version__} boundscheck={bool(_NUMBA_CONFIG.BOUNDSCHECK)}".encode()
    return hashlib.sha256(b"".join([options, *sorted(digests.values())])).hexdigest()[:16]


def get_cache_directory(path: str) -> Path | None:
    """Return the directory for the machine code of the source file `path`, or None if there is no cache."""
    root = _find_cache_root()
    return root and root / f"{Path(path).stem}-{compute_cache_key(path)}"


@cache
def _report_compilation() -> None:
    log_message("Compiling for this machine. This happens once, and takes up to half a minute.")


class _CacheLocator(caching._CacheLocator):
    """Locates a function's machine code in a directory that is named by `compute_cache_key`."""

    def __init__(self, function: Callable[..., Any], path: str) -> None:
        self._py_file, self._line_number = path, function.__code__.co_firstlineno

    @classmethod
    def from_function(cls, py_func: Callable[..., Any], py_file: str) -> _CacheLocator:
        return cls(py_func, py_file)

    def get_cache_path(self) -> str:
        return str(get_cache_directory(self._py_file))

    def get_source_stamp(self) -> str:
        return compute_cache_key(self._py_file)

    def get_disambiguator(self) -> str:
        return str(self._line_number)


class _CacheImplementation(caching.CompileResultCacheImpl):
    """Stores a kernel so that its LLVM bitcode is parsed only if a caller has to be compiled."""

    _locator_classes: Any = [_CacheLocator]

    def reduce(self, cres: Any) -> Any:
        (name, kind, (object_code, bitcode)), *fields = super().reduce(cres)
        # Loading needs only the names of the symbols that the object code defines.
        module = llvm.parse_bitcode(bitcode)
        symbols = (
            value for value in (*module.functions, *module.global_variables) if not value.is_declaration
        )
        stub = llvm.parse_assembly(
            "".join(f'@"{symbol.name}" = global i8 0\n' for symbol in symbols if symbol.name)
        )
        return bitcode, ((name, kind, (object_code, stub.as_bitcode())), *fields)

    def rebuild(self, target_context: Any, payload: Any) -> Any:
        bitcode, fields = payload
        result = super().rebuild(target_context, fields)
        result.library._get_module_for_linking = cache(partial(llvm.parse_bitcode, bitcode))
        return result


class _ProcessSafeCache(caching.FunctionCache):
    """Numba's function cache, with a file lock around each write."""

    _impl_class: Any = _CacheImplementation

    def has_overload(self, sig: Any, target_context: Any) -> bool:
        return self._index_key(sig, target_context.codegen()) in self._cache_file._load_index()

    def load_overload(self, sig: Any, target_context: Any) -> Any:
        # The base class refreshes the target context, which imports the whole compiler.
        overload = self._load_overload(sig, target_context)
        if overload is None:
            _report_compilation()
        return overload

    def save_overload(self, sig: Any, data: Any) -> None:
        # If the disk is full, the job continues and the next process compiles again.
        with suppress(OSError):
            os.makedirs(self.cache_path, exist_ok=True)
            with open(Path(self.cache_path, "lock"), "w") as lock_file:
                fcntl.flock(lock_file, fcntl.LOCK_EX)
                super().save_overload(sig, data)


@contextmanager
def _lock_compilation(lock_path: Path) -> Iterator[None]:
    """Hold the lock on compiling one kernel. Proceed without it if that fails, or its holder seems stopped."""
    deadline = time.monotonic() + _COMPILE_LOCK_TIMEOUT_SECONDS
    with ExitStack() as stack:
        with suppress(OSError):
            lock_path.parent.mkdir(exist_ok=True)
            lock_file = stack.enter_context(lock_path.open("w"))
            while time.monotonic() < deadline:
                with suppress(BlockingIOError):
                    fcntl.flock(lock_file, fcntl.LOCK_EX | fcntl.LOCK_NB)
                    break
                time.sleep(_COMPILE_LOCK_POLL_SECONDS)
        yield


class _CachedDispatcher(KernelDispatcher):
    """A kernel that one process compiles, while others that need it wait and then load it from the cache."""

    def __init__(self, function: Callable[..., Any], options: dict[str, Any]) -> None:
        super().__init__(function, options)
        self._cache = _ProcessSafeCache(function)
        self._lock_name = f"{function.__name__}.lock"

    def compile(self, sig: Any) -> Any:
        # Under numba's lock, one thread takes file locks, from caller to callee. So they cannot deadlock.
        with global_compiler_lock, ExitStack() as stack:
            if self.targetoptions.get("_nrt", True):
                rtsys.initialize(self.targetctx)  # This takes 40 ms, and only kernels that allocate need it.
            if not self._cache.has_overload(sig, self.targetctx):
                stack.enter_context(_lock_compilation(Path(self._cache.cache_path, self._lock_name)))
            return super().compile(sig)


def _compile_function(function: Callable[..., Any], is_cached: bool = False, **options: bool) -> Any:
    if _NUMBA_CONFIG.DISABLE_JIT:
        return function
    dispatcher_class = _CachedDispatcher if is_cached and _find_cache_root() else KernelDispatcher
    return dispatcher_class(
        function, {"nopython": True, "error_model": "numpy", "no_cfunc_wrapper": True, **options}
    )


def _compile_with_cache(function: Callable[..., Any], **options: bool) -> Any:
    return _compile_function(function, is_cached=True, nogil=True, **options)


def kernel[F: Callable[..., Any]](function: F) -> F:
    """Compile `function` on its first call. It has no bounds checks, so the caller validates indices."""
    return _compile_with_cache(function)


def kernel_no_alloc[F: Callable[..., Any]](function: F) -> F:
    """Like `kernel`, for a function that allocates no array.

    It is compiled without atomic reference counts, for which threads would contend.
    """
    return _compile_with_cache(function, _nrt=False)


def inline_function[F: Callable[..., Any]](function: F) -> F:
    """Compile a small `function` into each kernel that calls it. Python code cannot call it."""
    return _compile_function(function, no_cpython_wrapper=True, forceinline=True)


def inline_no_alloc[F: Callable[..., Any]](function: F) -> F:
    """Like `inline_function`, for functions that a `kernel_no_alloc` calls."""
    return _compile_function(function, no_cpython_wrapper=True, forceinline=True, _nrt=False)
