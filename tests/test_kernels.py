"""The text kernels against Python's own, the kernel cache, and other CPUs."""

import platform
import struct
from pathlib import Path

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from launching import python

import hpctensor as ht
from hpctensor.kernels.random import uniform
from hpctensor.kernels.text import PADDING, parse_entries, powers_of_ten

# Each process compiles the same variants in another order, as processes with other data would.
RACE = """
import numpy as np
from mpi4py import MPI
from hpctensor.kernels.mttkrp import cell_values

variants = [(width, dtype) for width in (8, 16, 24) for dtype in (np.uint16, np.uint32)]
for width, dtype in np.roll(np.array(variants, object), MPI.COMM_WORLD.rank, axis=0):
    out, table = np.zeros(2), np.outer([1.0, 2.0], np.ones(width))
    cell_values(width)(np.array([[1], [0]], dtype), out, table)
    assert out.tolist() == [2 * width, width], (width, dtype, out)
print(sum(sum(cell_values(width).stats.cache_misses.values()) for width in (8, 16, 24)))
"""


def parsed(spelling):
    """The kernel's value, or None where it leaves the line to Python."""
    text = np.frombuffer(f"1 1 {spelling}".encode() + PADDING, np.uint8)
    indices, values = np.zeros((1, 2), np.int64), np.zeros(1)
    _, count = parse_entries(text, 0, ord(" "), 3, powers_of_ten(), indices, values, 0)
    return values[0] if count else None


@settings(max_examples=500)
@given(st.floats(allow_nan=False), st.sampled_from(["{!r}", "{:.18e}", "{:.30f}", "{:+g}", "{:E}"]))
def test_floats_are_parsed_to_the_last_bit(number, style):
    value, expected = parsed(style.format(number)), float(style.format(number))
    assert value is None or struct.pack("d", value) == struct.pack("d", expected)


@settings(max_examples=500)
@given(st.text("0123456789.eE+-", min_size=1, max_size=30))
def test_the_parser_accepts_only_what_python_does(spelling):
    value = parsed(spelling)
    assert value is None or value == float(spelling)


def test_ordinary_floats_never_need_python():
    numbers = np.random.default_rng(0).lognormal(0, 9, 2000).tolist()
    assert [parsed(repr(number)) for number in numbers] == numbers
    assert parsed("9007199254740993") is None  # exactly between two floats


@settings(max_examples=150)
@given(st.text("0012 \t\n\r,;#.-e", max_size=40))
def test_any_text_is_a_tensor_or_a_clear_error(tmp_path_factory, text):
    path = tmp_path_factory.getbasetemp() / "fuzz.tns"
    path.write_text("1 2 3\n" + text)
    try:
        tensor = ht.load(path)
    except ht.InputError as error:
        assert "fuzz.tns" in str(error)
    else:
        assert (tensor.indices < tensor.shape).all()


def test_random_numbers_are_uniform_and_keyed_on_the_row():
    numbers = uniform((0, "test"), np.arange(20_000), 3)
    assert np.array_equal(uniform((0, "test"), np.array([7, 2]), 2), numbers[[7, 2], :2])
    assert np.abs(np.histogram(numbers, 10, (0, 1))[0] / 6000 - 1).max() < 0.05
    assert np.abs(np.corrcoef([*numbers[1:].T, numbers[:-1, 0]]) - np.eye(4)).max() < 0.03


def test_processes_may_race_to_fill_the_cache(tmp_path):
    def misses(processes):
        done = python("-c", RACE, processes=processes, env={"HPCTENSOR_CACHE": str(tmp_path)})
        assert done.returncode == 0, done.stderr
        return done.stdout

    misses(6)
    assert misses(1) == "0\n"
    files = [path for path in tmp_path.rglob("*") if path.is_file()]
    assert len(files) == 6
    files[0].write_bytes(files[0].read_bytes()[:-100])
    assert misses(1) == "1\n"
    files[0].parent.chmod(0o777)
    assert misses(1) == "6\n"


@pytest.mark.skipif(platform.machine() != "x86_64", reason="names an x86 CPU")
def test_kernels_for_a_cpu_with_few_registers():
    agreement = Path(__file__).parent / "collective" / "test_agreement.py"
    cpu = {"NUMBA_CPU_NAME": "x86-64", "NUMBA_CPU_FEATURES": ""}
    done = python("-m", "pytest", "-q", agreement, "-k", "numpy and wide and 1", env=cpu)
    assert done.returncode == 0 and "2 passed" in done.stdout, done.stdout
