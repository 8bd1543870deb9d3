"""Steps, particles, commits and restarts through the C interface. steps.c explains the scripts."""

import signal

import h5py
import numpy as np
import pytest


def play(site, ranks, script):
    return site.run("steps.c", ranks, *script.split()).splitlines()


def particles(time, ranks):
    counts = [(rank + int(time)) % 3 * (350 - rank) for rank in range(ranks)]
    rows = [(time, rank, i) for rank, count in enumerate(counts) for i in range(count)]
    return np.array(rows, np.float32).reshape(-1, 3)


def check(site, steps):
    """`steps` has each step's time, and how many ranks wrote it: 0 if it is blank."""
    ramp = np.arange(37 * 29).reshape(37, 29)
    rows = [particles(time, ranks) for time, ranks in steps.items()]
    counts = [len(step) for step in rows]
    with h5py.File(site.output) as file:
        assert list(file["time"]) == list(steps)
        fields = [10000 * time + ramp if ranks else np.full_like(ramp, -1) for time, ranks in steps.items()]
        np.testing.assert_array_equal(file["u"][()], np.array(fields, np.float64), strict=True)
        assert list(file["p_count"]) == counts
        assert list(file["p_offset"]) == np.cumsum([0, *counts[:-1]]).tolist()
        np.testing.assert_array_equal(file["p"][()], np.concatenate(rows), strict=True)


@pytest.mark.parametrize("ranks", [1, 3, 4])
def test_each_rank_has_another_number_of_particles_in_each_step(site, ranks):
    assert play(site, ranks, "create step 0 step 1.5 blank 2 step 2.5 close") == ["closed 0"]
    check(site, {0: ranks, 1.5: ranks, 2: 0, 2.5: ranks})


@pytest.mark.every_mpi
def test_appending_at_other_rank_counts_with_an_empty_rank(site):
    assert play(site, 2, "append state step 1 step 2 close")[0] == "steps 0 committed 0 time nan stop 0"
    assert play(site, 4, "append state step 3 close")[0] == "steps 2 committed 2 time 2 stop 0"
    play(site, 3, "append step 4 close append step 5 close")
    check(site, {1: 2, 2: 2, 3: 4, 4: 3, 5: 3})


@pytest.mark.parametrize("restart", ["resume 2", "after 2", "after 2.9"])
def test_resuming_drops_the_later_steps(site, restart):
    play(site, 3, "create step 1 step 2 step 3 step 4 step 5 close")
    lines = play(site, 2, f"append {restart} state blank 2.5 step 3.5 close")
    assert lines[0] == "steps 2 committed 2 time 2 stop 0"
    check(site, {1: 3, 2: 3, 2.5: 0, 3.5: 2})


@pytest.mark.parametrize("commit", ["flush", "await"])
def test_a_killed_job_leaves_its_committed_steps_and_can_be_continued(cpu_site, commit):
    script = f"create step 1 step 2 {commit} state begin 3 kill"
    result = cpu_site.attempt("steps.c", 3, *script.split())
    assert result.returncode != 0
    assert "steps 2 committed 2 time 2 stop 0" in result.stdout, result.stderr
    check(cpu_site, {1: 3, 2: 3})
    play(cpu_site, 2, "append step 3 close")
    check(cpu_site, {1: 3, 2: 3, 3: 2})


def test_closing_within_a_step_drops_it_and_says_so(cpu_site):
    assert play(cpu_site, 3, "create step 1 begin 2 close") == ["closed 1"]
    check(cpu_site, {1: 3})


def test_finalize_closes_a_file_that_is_still_open(cpu_site):
    play(cpu_site, 3, "create step 1 step 2")
    check(cpu_site, {1: 3, 2: 3})


@pytest.mark.every_mpi
@pytest.mark.parametrize("number", [signal.SIGUSR1, signal.SIGTERM], ids=lambda number: number.name)
def test_a_signal_to_one_rank_asks_all_to_stop(cpu_site, number):
    lines = play(cpu_site, 3, f"create step 1 state signal {number.value} state step 2 close")
    assert [line.split()[-1] for line in lines] == ["0", "1", "0"]
    check(cpu_site, {1: 3, 2: 3})
