"""What kernels assume of the CPU, and matrices laid out for it."""

from typing import Any

import numpy as np
from numba.core.registry import cpu_target

from hpctensor.arrays import Array

CACHE_LINE = 64
LEVEL_1_BYTES = 24 << 10  # the part of each cache that one thread can count on
LEVEL_2_BYTES = 1 << 20
LEVEL_3_BYTES = 12 << 20

_TRIPLE, _, _FEATURES = cpu_target.target_context.codegen().magic_tuple()
IS_X86 = _TRIPLE.startswith("x86_64")
REGISTER_LINES = 32 if "+avx512f" in _FEATURES else 8  # cache lines that the registers hold


def lanes(dtype: Any) -> int:
    return CACHE_LINE // np.dtype(dtype).itemsize


def padded_width(rank: int, dtype: Any) -> int:
    """The rank rounded up to whole cache lines."""
    return -(-rank // lanes(dtype)) * lanes(dtype)


def aligned_zeros(shape: tuple[int, ...], dtype: Any) -> Array:
    size = int(np.prod(shape)) * np.dtype(dtype).itemsize
    raw = np.zeros(size + CACHE_LINE, np.uint8)
    skip = -raw.ctypes.data % CACHE_LINE
    return raw[skip : skip + size].view(dtype).reshape(shape)
