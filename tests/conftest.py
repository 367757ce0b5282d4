import os
from pathlib import Path

import launching  # noqa: F401 (notes the environment before MPI starts)
import pytest
from hypothesis import settings

settings.register_profile("seeded", derandomize=True, database=None, deadline=None)
settings.load_profile("seeded")


@pytest.fixture
def public_data():
    """Other projects' test files, which are not part of this one."""
    folder = os.environ.get("HPCTENSOR_TEST_DATA")
    if not folder or not Path(folder).is_dir():
        pytest.skip("HPCTENSOR_TEST_DATA names no folder of public data")
    return Path(folder)
