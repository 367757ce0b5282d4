"""Tests that hold on any count of processes. test_under_mpi.py runs them under mpiexec."""

import shutil
import tempfile
from pathlib import Path

import pytest

from hpctensor.runtime.world import World


@pytest.fixture
def world():
    return World.of()


@pytest.fixture
def folder(world):
    """A temporary folder that all processes share."""
    path = Path(world.broadcast(tempfile.mkdtemp() if world.is_root else None))
    yield path
    world.sum(0)
    if world.is_root:
        shutil.rmtree(path)


@pytest.fixture
def once(world):
    """Calls a function on the first process, after and before whatever the others do."""

    def call(function, *args, **options):
        world.sum(0)
        if world.is_root:
            function(*args, **options)
        world.sum(0)

    return call


@pytest.fixture
def write(folder, once):
    """Writes text or bytes to a named file in `folder`, and returns its path."""

    def write_file(name, content):
        once((folder / name).write_bytes, content.encode() if isinstance(content, str) else content)
        return folder / name

    return write_file


@pytest.fixture
def eager_threads(monkeypatch):
    """Small tensors use their threads too."""
    monkeypatch.setattr("hpctensor.runtime.threads.ENTRIES_PER_THREAD", 0)
