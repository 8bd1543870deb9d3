"""mpi4py's ranks write one file."""

import numpy as np
import pytest

from comparing import opened, same


@pytest.mark.parametrize("ranks", [1, 3, 4])
def test_ranks_write_together_and_fail_together(run, tmp_path, ranks):
    run("ranks.py", ranks=ranks)
    whole = np.arange(9 * 50, dtype="f4").reshape(9, 50)
    for suffix in ["h5", "zarr"]:
        file = opened(tmp_path / f"out.{suffix}")
        for name in ["cut", "fitted", "given"]:
            same(file[name][...], whole)
        same(file["u"][...], np.stack([whole, -whole]))
        assert file["p"][...].tolist() == [*np.repeat(range(ranks), range(ranks)), 7]
        assert file["given"].attrs["units"] == "K"
    assert opened(tmp_path / "half0.h5")["ranks"][...].tolist() == [*range(0, ranks, 2)]
