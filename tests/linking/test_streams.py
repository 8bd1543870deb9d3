"""Ordering with the caller's CUDA stream, which only a real GPU can show. streams.cu has the scenarios."""

import h5py
import numpy as np
import pytest

from installation import Site


def play(installation, folder, scenario, ranks=1, compress_on="gpu"):
    site = Site(installation, folder, compress_on)
    site.run("streams.cu", ranks, scenario)
    with h5py.File(site.output) as file:
        ramp = 1 + np.arange(ranks * 3 * 2**20) % 1000
        np.testing.assert_array_equal(file["u"][()], [step + ramp for step in range(4)])


def test_the_scenarios_compile_and_link(installation):
    assert installation.program("streams.cu").exists()


@pytest.mark.gpu
@pytest.mark.parametrize(
    ("memory", "ranks"), [("device", 1), ("device", 3), ("pooled", 1), ("managed", 1), ("pinned", 1)]
)
def test_an_array_still_being_computed_is_written_finished_and_read_into_after(
    installation, tmp_path, memory, ranks
):
    play(installation, tmp_path, f"{memory}_memory", ranks)


@pytest.mark.gpu
@pytest.mark.parametrize("memory", ["managed", "pinned"])
def test_the_cpu_encoder_waits_for_the_stream_too(installation, tmp_path, memory):
    play(installation, tmp_path, f"{memory}_memory", compress_on="cpu")


@pytest.mark.gpu
def test_write_async_returns_while_the_stream_is_still_busy(installation, tmp_path):
    play(installation, tmp_path, "busy_stream")


@pytest.mark.gpu
@pytest.mark.parametrize("scenario", ["own_context", "last_device"])
def test_the_callers_context_is_used_and_stays_current(installation, tmp_path, scenario):
    play(installation, tmp_path, scenario)
