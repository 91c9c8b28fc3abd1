"""Numba decorators that compile a function once and cache the machine code on disk."""

import logging
from collections.abc import Callable
from functools import cache
from typing import Any

import numpy as np
from numba import njit

log = logging.getLogger(__name__)

f32: Any = np.float32
"""The type of a kernel's constants. A Python float would promote its loop to double precision."""

# With numpy's error model a division needs no test for zero, so loops that divide can be vectorized.
# Without numba's runtime (the private `_nrt` option) a kernel cannot allocate, but its slices are not
# reference-counted, which makes them free in inner loops, and it compiles faster.
_KERNEL_OPTIONS = {"fastmath": True, "error_model": "numpy", "_nrt": False, "no_cfunc_wrapper": True}


def cached_njit(**options: Any) -> Callable[[Callable[..., Any]], Any]:
    """Return `numba.njit(cache=True, **options)`, or the uncached decorator if no cache is writable.

    Numba raises at import time if it can write neither beside the source nor in the home directory,
    which is the case for a read-only installation in a container.
    """

    def compile_function(function: Callable[..., Any]) -> Any:
        try:
            return njit(cache=True, **options)(function)
        except RuntimeError:
            _warn_uncached()
            return njit(**options)(function)

    return compile_function


@cache
def _warn_uncached() -> None:
    log.warning("No directory can store the compiled code, so every run starts slowly. Set NUMBA_CACHE_DIR.")


jit_kernel = cached_njit(nogil=True, **_KERNEL_OPTIONS)
"""The decorator for an allocation-free loop that is called from Python."""

jit_inline = njit(forceinline=True, no_cpython_wrapper=True, **_KERNEL_OPTIONS)
"""The decorator for a helper of a kernel. A call that remained inside a loop would prevent vectorization."""
