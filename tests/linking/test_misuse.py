"""A fault on one rank is the same error on all, and has no effect. misuse.c has the cases."""

import h5py
import numpy as np
import pytest

INVALID = "1"


@pytest.mark.parametrize("guilty", [0, pytest.param(2, marks=pytest.mark.every_mpi)])
def test_each_faulty_call_is_refused_on_all_ranks_and_leaves_the_file_usable(site, guilty):
    cases = [line.split("|") for line in site.run("misuse.c", 3, guilty).splitlines()]
    assert cases[-1][0] == "resume past the end"
    assert [case for case in cases if case[1] != INVALID or not case[2]] == []

    messages = {name: message for name, _, message in cases}
    for name in ("write without data", "write outside the dataset", "write_async with another dtype"):
        for place in (f"rank {guilty}", 'dataset "u"', "out.h5"):
            assert place in messages[name], name
    assert "cannot be negative" in messages["second block at a negative offset"]

    assert [path.name for path in site.folder.iterdir()] == ["out.h5"]
    with h5py.File(site.output) as file:
        assert sorted(name for name in file if not name.startswith("unnamed_")) == ["time", "u"]
        assert not {"range", "units"} & set(file["u"].attrs)
        assert list(file["time"]) == [0, 1]
        np.testing.assert_array_equal(file["u"][()], [np.arange(36).reshape(6, 6)] * 2)
