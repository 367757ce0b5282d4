"""NumPy's .npy files, mapped so that each process reads only its own cells."""

from pathlib import Path

import numpy as np

from hpctensor.arrays import Array
from hpctensor.errors import InputError
from hpctensor.io.contents import DenseSource, require_real
from hpctensor.io.modes import Modes, check_shape


def dense_array(array: Array, origin: str) -> DenseSource:
    require_real(array.dtype, origin)
    return DenseSource(Modes(check_shape(array.shape, origin)), array.__getitem__, origin)


def open_npy(path: Path) -> DenseSource:
    try:
        array = np.lib.format.open_memmap(path, mode="r")
    except (OSError, ValueError, OverflowError) as error:
        raise InputError(f"{path} is not a whole .npy file of numbers ({error})") from error
    return dense_array(array, str(path))
