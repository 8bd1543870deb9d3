"""Random histories on one host. tests/cluster plays others on three."""

import pytest
from history import seeds
from operations import play


@pytest.mark.parametrize("suffix", ["h5", "zarr"])
@pytest.mark.parametrize("seed", seeds(range(3)))
def test_a_random_history_leaves_what_the_model_holds(processes, tmp_path, seed, suffix):
    play(processes, tmp_path / f"out.{suffix}", seed)


@pytest.mark.parametrize("seed", seeds([3]))
def test_a_random_history_of_a_set_leaves_what_the_model_holds(processes, tmp_path, seed):
    play(processes, tmp_path / "out.h5", seed, files=["rank", 2, 3][seed % 3])
