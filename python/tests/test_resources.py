"""Reading leaks no descriptor, and neither a fork nor a cluster makes a read hang."""

import gc
import os
import pickle
import resource
import shutil

import numpy as np
import pytest
import xarray as xr

import gpuwrite


def descriptors_in(folder):
    links = [f"/proc/self/fd/{number}" for number in os.listdir("/proc/self/fd")]
    return sum(os.path.realpath(link).startswith(str(folder)) for link in links)


def numbered(path, count):
    paths = [path.with_stem(f"part{number:03}") for number in range(count)]
    for number, each in enumerate(paths):
        gpuwrite.save(each, xr.Dataset({"a": ("t", [number + 0.5])}, {"t": [number]}), sync=False)
    return paths


def test_closing_frees_every_descriptor_and_a_later_read_opens_the_file_again(path):
    paths = numbered(path, 2)
    with gpuwrite.File(paths[0]) as file:
        dataset = file["a"]
        assert (dataset[0], descriptors_in(path.parent)) == (0.5, 1)
    assert descriptors_in(path.parent) == 0
    for open_them in [
        lambda: xr.open_mfdataset(paths, engine="gpuwrite"),
        lambda: xr.open_mfdataset(paths, engine="gpuwrite", parallel=True),
        lambda: xr.open_dataset(paths[0], engine="gpuwrite", cache=False),
        lambda: xr.open_datatree(paths[0], engine="gpuwrite", cache=False),
        lambda: pickle.loads(pickle.dumps(xr.open_dataset(paths[0], engine="gpuwrite", cache=False))),
    ]:
        with open_them() as data:
            assert data["a"].values[0] == 0.5
            assert descriptors_in(path.parent) > 0
        assert descriptors_in(path.parent) == 0
        assert data["a"].values[0] == 0.5
        del data


def test_a_closed_dataset_survives_appending_but_reads_no_file_that_took_its_name(path):
    (path,) = numbered(path, 1)
    with xr.open_dataset(path, engine="gpuwrite") as early, xr.open_dataset(path, engine="gpuwrite") as late:
        pass
    gpuwrite.save(path, {"b": [2]}, mode="a", sync=False)
    assert early["a"].values[0] == 0.5
    del early
    gc.collect()
    assert descriptors_in(path.parent) == 0
    # The number of the freed inode is soon used again.
    for _ in range(4):
        (shutil.rmtree if path.is_dir() else os.remove)(path)
        gpuwrite.save(path, xr.Dataset({"a": ("t", [7.0])}), sync=False)
        with pytest.raises(OSError, match="replaced"):
            late["a"].load()


def test_more_files_open_than_there_are_descriptors(path):
    soft, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
    limit = 2 * len(os.listdir("/proc/self/fd")) + 50
    paths = numbered(path, limit + 10)
    kept = gpuwrite.File(paths[0])["a"]
    resource.setrlimit(resource.RLIMIT_NOFILE, (limit, hard))
    try:
        with xr.open_mfdataset(paths, engine="gpuwrite") as data:
            assert data["a"].values.tolist() == (np.arange(len(paths)) + 0.5).tolist()
        lazy = [gpuwrite.File(each)["a"].to_dask() for each in paths]
        assert np.concatenate(lazy).compute().tolist() == (np.arange(len(paths)) + 0.5).tolist()
    finally:
        resource.setrlimit(resource.RLIMIT_NOFILE, (soft, hard))
    if path.suffix == ".h5":
        # An open `File` has kept its descriptor throughout.
        paths[0].unlink()
    assert kept[0] == 0.5


@pytest.mark.parametrize("activity", ["reading", "writing"])
def test_a_child_reads_whatever_the_parents_threads_were_doing(run, activity):
    run("forking.py", activity)


def test_tasks_on_a_cluster_save_lazy_arrays(run):
    run("saving_tasks.py")


def test_files_with_any_host_memory_share_one_context(tmp_path, monkeypatch):
    monkeypatch.setattr("gpuwrite._devices._contexts", {})
    limits, set_limit = [], gpuwrite._gpuwrite.Context.set_host_memory

    def noting(context, limit):
        limits.append(limit)
        set_limit(context, limit)

    monkeypatch.setattr(gpuwrite._gpuwrite.Context, "set_host_memory", noting)
    with gpuwrite.File(tmp_path / "a.h5", "w", device="cpu", sync=False) as file:
        for options, limit in [({}, 0), ({"host_memory": 1e6}, 10**6)]:
            gpuwrite.save(tmp_path / "b.h5", {"a": [1]}, device="cpu", sync=False, **options)
            assert limits[-1] == limit
            file.attrs["n"] = 1
            assert limits[-1] is None
    assert len(gpuwrite._devices._contexts) == 1
    for name, value in [("host_memory", "1 GiB"), ("host_memory", -1), ("files", 0), ("files", "socket")]:
        with pytest.raises(ValueError, match=name):
            gpuwrite.save(tmp_path / "c.h5", {"a": [1]}, **{name: value})
