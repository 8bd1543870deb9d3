"""What a program leaves when it gives up, or when its ranks stop at different points. See stopping.c."""

import h5py
import numpy as np
import pytest
import zarr

RANKS = 3
# The two cases cover both formats, and both rank 0 and another rank as the one that behaves differently.
both_ways = pytest.mark.parametrize(("name", "stray"), [("out.h5", 0), ("out.zarr", 2)])


def after(site, scenario, name, stray):
    """Runs a scenario on a file that has the dataset "old". Returns what is then in the file."""
    site.run("stopping.c", RANKS, "old", name, stray)
    site.run("stopping.c", RANKS, scenario, name, stray)
    assert [path.name for path in site.folder.iterdir()] == [name]
    if name.endswith(".zarr"):
        return {key: array[...] for key, array in zarr.open_group(site.folder / name, mode="r").arrays()}
    with h5py.File(site.folder / name) as file:
        return {key: file[key][...] for key in file if not key.startswith("unnamed_")}


@both_ways
@pytest.mark.parametrize(
    "scenario",
    [
        "discard",
        "finalize_after_a_refusal",
        "close_within_the_first_step",
        "one_rank_discards",
        "finalize_after_parting",
    ],
)
def test_the_old_file_stays_unless_a_commit_is_asked_for(cpu_site, scenario, name, stray):
    found = after(cpu_site, scenario, name, stray)
    assert list(found) == ["old"]
    np.testing.assert_array_equal(found["old"], np.arange(1000 * RANKS))


@pytest.mark.parametrize("scenario", ["close_after_a_refusal", "finalize_after_a_refusal_and_a_flush"])
def test_a_commit_that_is_asked_for_replaces_the_old_file(cpu_site, scenario):
    found = after(cpu_site, scenario, "out.h5", 1)
    assert list(found) == ["new"]
    np.testing.assert_array_equal(found["new"], np.arange(1000 * RANKS) + 7)


@both_ways
@pytest.mark.parametrize(
    "scenario",
    [
        "discard_after_steps",
        "one_rank_closes_early",
        "one_rank_closes_in_the_background",
        pytest.param("one_rank_finalizes_early", marks=pytest.mark.every_mpi),
        "one_rank_closes_another_file",
    ],
)
def test_ended_steps_stay_and_no_rank_hangs(cpu_site, scenario, name, stray):
    found = after(cpu_site, scenario, name, stray)
    assert sorted(found) == ["old", "time"]
    assert found["time"].tolist() == [0, 1]
