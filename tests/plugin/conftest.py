import h5py
import pytest

from chunks import PLUGIN


@pytest.fixture(scope="session")
def has_gpu():
    """The plugin uses no GPU, and its tests need no other part of the build."""
    return False


@pytest.fixture(scope="session", autouse=True)
def plugin():
    assert (PLUGIN / "libh5gpuwrite.so").exists(), "these tests need `make plugin`"
    h5py.h5pl.prepend(bytes(PLUGIN))
