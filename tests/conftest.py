import os
from pathlib import Path

import pytest
from hypothesis import settings

os.environ.setdefault("MPLBACKEND", "Agg")
settings.register_profile("seeded", derandomize=True, deadline=None, max_examples=40, database=None)
settings.load_profile("seeded")


@pytest.fixture(scope="session")
def data():
    """The folder of public data sets, which are not part of the project."""
    if not os.environ.get("IKL_TEST_DATA"):
        pytest.skip("IKL_TEST_DATA is not set")
    return Path(os.environ["IKL_TEST_DATA"])
