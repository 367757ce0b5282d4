"""The tensors that benchmarks run on, made once and kept in benchmarks/data."""

import gzip
from pathlib import Path

import h5py
import numpy as np
from commands import hpctensor

DATA = Path(__file__).parent / "data"
SKEWED = {
    "short-modes": ("12000,9000,29000", 6_400_000),
    "long-modes": ("431000,284000,195000", 5_000_000),
    "four-way": ("183,24,1140,1717", 5_000_000),
    "five-way": ("6000,24,380,400,2500", 5_000_000),
    "five-way-long": ("1600,4200,1600,4200,8000", 5_000_000),
}
LARGE_SHAPE = (12000, 9000, 29000)


def generated(name: str, shape: str, nonzeros: int) -> Path:
    DATA.mkdir(exist_ok=True)
    if not (DATA / name).exists():
        options = "--shape", shape, "--rank", 20, "--nonzeros", nonzeros, "--seed", 1
        hpctensor("generate", *options, "-o", DATA / name)
    return DATA / name


def skewed() -> list[Path]:
    return [generated(f"{name}.tns", *recipe) for name, recipe in SKEWED.items()]


def plain_text(tensor: Path, folder: Path) -> Path:
    """A copy that every tool can read: not compressed, and with no comments."""
    copy = folder / tensor.name.removesuffix(".gz")
    opened = gzip.open if tensor.suffix == ".gz" else open
    with opened(tensor, "rb") as source, open(copy, "wb") as target:
        target.writelines(line for line in source if not line.startswith(b"#"))
    return copy


def large(nonzeros: int, heavy_row: bool = False) -> Path:
    """Non-integer values in 12k × 9k × 29k. Optionally, half of them lie in one row of mode 0."""
    path = DATA / f"large-{nonzeros}{'-heavy' if heavy_row else ''}.h5"
    if path.exists():
        return path
    rng = np.random.default_rng(1)
    counts = generated(f"counts-{nonzeros}.h5", ",".join(map(str, LARGE_SHAPE)), nonzeros)
    with h5py.File(counts) as file:
        indices, values = file["indices"][:], file["values"][:]
    if heavy_row:
        row = LARGE_SHAPE[0] // 2
        others = indices[::2][indices[::2, 0] != row]
        heavy = np.full((nonzeros - len(others), 3), row, indices.dtype)
        cells = np.sort(rng.choice(LARGE_SHAPE[1] * LARGE_SHAPE[2], len(heavy), replace=False))
        heavy[:, 1], heavy[:, 2] = np.divmod(cells, LARGE_SHAPE[2])
        indices = np.concatenate([heavy, others])
    with h5py.File(path, "w") as file:
        file.attrs.update(kind="sparse", format_version=1, shape=LARGE_SHAPE)
        file["indices"], file["values"] = indices, values + rng.random(nonzeros)
    return path
