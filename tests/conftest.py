"""The back ends that tests run on."""

import pytest

from launching import doctor


@pytest.fixture(scope="session")
def has_gpu():
    return "takes the GPU" in doctor()


@pytest.fixture(autouse=True)
def skip_without_gpu(request, has_gpu):
    if request.node.get_closest_marker("gpu") and not has_gpu:
        pytest.skip("needs a GPU")


@pytest.fixture(params=["cpu", "emulated", pytest.param("gpu", marks=pytest.mark.gpu)])
def device(request):
    return request.param
