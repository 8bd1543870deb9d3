from pathlib import Path

import pytest

from dropin.clients import BUILDS, Hdf5, Place


@pytest.fixture(scope="session", params=BUILDS, ids=lambda name: Path(name).name)
def hdf5(request, tmp_path_factory):
    return Hdf5(request.param, tmp_path_factory.mktemp("programs"))


@pytest.fixture
def place(tmp_path, hdf5, device):
    """Runs programs of each parallel HDF5, on each back end in turn."""
    return Place(tmp_path, hdf5, device)


@pytest.fixture
def cpu_place(tmp_path, hdf5):
    return Place(tmp_path, hdf5)


@pytest.fixture
def serial_place(tmp_path):
    """Runs programs that bring their own HDF5, such as Python with its wheels."""
    return Place(tmp_path)
