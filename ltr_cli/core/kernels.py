"""Decorators that compile loops with numba on their first call."""

from collections.abc import Callable
from functools import cached_property, update_wrapper
from threading import Lock
from typing import Any, cast

# These flags let sums vectorise while NaN and infinity keep their semantics.
_FASTMATH_FLAGS = {"reassoc", "contract", "nsz"}
_IMPORT_LOCK = Lock()


class _LazyKernel:
    """Defers the import of numba, so that validating a spec does not pay for it."""

    def __init__(self, function: Callable[..., Any], vectorised: bool) -> None:
        update_wrapper(self, function)
        self.function = function
        self.fastmath = _FASTMATH_FLAGS if vectorised else False

    @cached_property
    def dispatcher(self) -> Any:
        with _IMPORT_LOCK:
            import numba
            from numba.extending import typeof_impl

            # Lets one kernel call another.
            typeof_impl.register(_LazyKernel, lambda kernel, _: numba.typeof(kernel.dispatcher))
        options = {"nogil": True, "error_model": "numpy", "fastmath": self.fastmath}
        try:
            return numba.njit(cache=True, **options)(self.function)
        except RuntimeError:  # No cache directory is writable, so each process compiles.
            return numba.njit(**options)(self.function)

    def __call__(self, *arguments: Any) -> Any:
        return self.dispatcher(*arguments)


def compile_kernel[Function: Callable[..., Any]](function: Function) -> Function:
    """Compiles a serial function that releases the GIL. Parallelise it with `core.threads`."""
    return cast(Function, _LazyKernel(function, vectorised=False))


def compile_vectorised_kernel[Function: Callable[..., Any]](function: Function) -> Function:
    """As `compile_kernel`, but floating-point sums may be reordered."""
    return cast(Function, _LazyKernel(function, vectorised=True))
