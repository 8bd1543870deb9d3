"""Reading through the C library. samples.py has the files."""

import json

import h5py
import numpy as np
import pytest

from calls import FIXED, PARTICLES, STEPS, Calls, type_number
from installation import Site
from reads import INPUT, INVALID, LOCAL, NO_STEP, Reads, block
from reference import TYPES, noise
from restarting import CONTAINERS, arrays
from samples import COUNTS, SPARSE, SPARSE_CHUNKS, TIMES, write_own, write_with_h5py, write_with_zarr

IO_MPI, IO_CUFILE = 1, 2


@pytest.fixture(scope="module")
def samples(installation, tmp_path_factory):
    """The arrays of each file: our own two, and then h5py's."""
    site, files = Site(installation, tmp_path_factory.mktemp("samples")), {}
    for name in CONTAINERS:
        site.output = site.folder / name
        files[site.output] = write_own(site)
    return files | {site.folder / "h5py.h5": write_with_h5py(site.folder / "h5py.h5")}


def read_boxes(site, ranks, files):
    """Each rank reads a box of every array in one call. Then one rank reads, while the others read
    nothing."""
    job, random = Reads(site, ranks), np.random.default_rng(ranks)
    for path, contents in files.items():
        job.open(path)
        job.read({r: [block(random, *key, array) for key, array in contents.items()] for r in range(ranks)})
        for turn, (key, array) in enumerate(contents.items()):
            whole = block(random, *key, array, [(0, length) for length in array.shape])
            job.read(job.everywhere([]) | {turn % ranks: [whole]})
    job.run()


@pytest.mark.parametrize("ranks", [1, pytest.param(4, marks=pytest.mark.every_mpi)])
def test_any_box_of_any_step_is_read_into_any_layout_and_nothing_around_it_changes(site, samples, ranks):
    read_boxes(site, ranks, samples)


def test_stores_of_zarr_python_are_read(site):
    zarr = pytest.importorskip("zarr")
    paths = {version: site.folder / f"{version}.zarr" for version in (2, 3)}
    read_boxes(site, 3, {path: write_with_zarr(zarr, path, version) for version, path in paths.items()})


def test_the_zarr_store_that_c_writes_has_its_values_for_another_reader(samples):
    path, contents = list(samples.items())[1]
    whole = {name: array for (name, step), array in contents.items() if step == NO_STEP}
    for found, (name, array) in zip(arrays(path, *whole), whole.items(), strict=True):
        np.testing.assert_array_equal(found, array, name, strict=True)
    assert json.loads((path / "fields/u/zarr.json").read_text())["dimension_names"] == ["time", "z", "y", "x"]


def test_cufile_moves_the_bytes_where_it_is_asked_for_and_can_be_used(site, device):
    log = site.variables["CUFILE_STAND_IN_LOG"] = site.folder / "transfers"
    values, writing, reading = noise((300, 200), "f4"), Calls(site, 1, io=IO_CUFILE), Reads(site, 1)
    writing.define("u", "f4", values.shape)
    writing.write([(0, "u", values)])
    writing.run()
    reading.open(site.output, io=IO_CUFILE)
    reading.read({0: [block(np.random.default_rng(0), "u", NO_STEP, values, [(0, 300), (0, 200)])]})
    reading.run()
    if device == "emulated":
        assert {line.split()[0] for line in log.read_text().splitlines()} == {"write", "read"}


def test_ranks_read_different_files_by_themselves_and_keep_their_faults(site, samples):
    job, random = Reads(site, 3), np.random.default_rng(0)
    for rank, (path, contents) in enumerate(list(samples.items())[:2]):
        job.open({rank: path}, LOCAL)
        for _ in range(1 + rank):
            read = block(random, "fields/u", 2, contents["fields/u", 2], [(1, 6), (0, 9), (3, 8)])
            job.read({rank: [read.but(name="v")]}, INVALID, [path.name])
            job.read({rank: [read]})
    job.open({2: "missing.h5"}, LOCAL, status=INPUT, words=["missing.h5"])
    job.open({2: ""}, LOCAL, status=INVALID, words=["`path` is NULL"])
    job.run()


@pytest.mark.every_mpi
def test_a_fault_on_one_rank_fails_the_call_on_all_and_leaves_arrays_and_reader_as_they_were(site, samples):
    job, random = Reads(site, 3), np.random.default_rng(0)
    own, _, foreign = samples
    job.open({0: own, 1: "", 2: own}, status=INVALID, words=["rank 1", "`path` is NULL"])
    job.open({0: own, 1: own, 2: foreign}, status=INVALID)
    job.open("missing.h5", status=INPUT, words=["missing.h5"])
    job.open(own, io=IO_MPI, status=INVALID, words=["gpuwrite_io"])
    job.open(own, access=77, status=INVALID, words=["gpuwrite_access"])
    for path, contents in list(samples.items())[:2]:
        good = block(random, "fields/u", 2, contents["fields/u", 2], [(1, 6), (0, 9), (3, 8)])
        faults = [
            ("`name` is NULL", {"name": ""}),
            ("nothing", {"name": "nothing"}),
            ("step", {"step": 3}),
            ("negative", {"step": -2}),
            ("fields/u", {"step": NO_STEP}),
            ("step", {"name": "f4", "offset": [0, 0], "shape": [1, 1]}),
            ("fields/u", {"offset": [3, 0, 3]}),
            ("fields/u", {"offset": [2**63 - 1, 0, 0]}),
            ("negative", {"shape": [5, -9, 5]}),
            ("negative", {"ghosts_after": [0, 0, -1]}),
            ("fields/u", {"strides": [2**63 - 1, 1, 1]}),
            ("float32", {"dtype": type_number("i4")}),
            ("gpuwrite_dtype", {"dtype": 77}),
            ("fields/u", {"before": b""}),
            ('"p"', {"name": "p", "step": 1, "offset": [0, 0], "shape": [1, 3], "dtype": 0}),
        ]
        job.open(path)
        for turn, (word, fault) in enumerate(faults):
            guilty = turn % 3
            blocks = job.everywhere([good]) | {guilty: [good.but(**fault)]}
            job.read(blocks, INVALID, [word, f"rank {guilty}", path.name])
        job.read(job.everywhere([good]))
    job.run()


def test_a_damaged_chunk_is_an_error_on_all_ranks_and_the_others_still_read(site, samples):
    job, random = Reads(site, 3), np.random.default_rng(0)
    path, contents = next(iter(samples.items()))
    with h5py.File(path) as file:
        chunk = file["fields/u"].id.get_chunk_info_by_coord((2, 6, 0, 0))
    damaged = bytearray(path.read_bytes())
    damaged[chunk.byte_offset + chunk.size // 2] ^= 0x10
    site.output.write_bytes(damaged)
    layers = [
        block(random, "fields/u", 2, contents["fields/u", 2], [(z, z + 1), (0, 9), (0, 11)]) for z in (0, 6)
    ]
    job.open(site.output)
    job.read({0: layers[:1], 1: layers[1:], 2: []}, INPUT, ["rank 1", "fields/u", "[2, 6, 0, 0]"])
    job.read(job.everywhere(layers[:1]))
    job.run()


@pytest.fixture(scope="module")
def listed(installation, samples):
    site = Site(installation, next(iter(samples)).parent)
    lines = site.run("contents.c", 2, *samples).splitlines()
    return {path.name: json.loads(line) for path, line in zip(samples, lines, strict=True)}


@pytest.mark.parametrize("name", CONTAINERS)
def test_steps_datasets_and_attributes_are_listed(listed, name):
    found = listed[name]
    assert (found["times"], found["groups"]) == (TIMES, ["fields"])
    defined = {"fields/u", "p", "scalar", "rounded", "sparse", *TYPES}
    assert set(found["datasets"]) == defined | {"time", "p_offset", "p_count", "quantization_info"}
    assert found["attributes"]["/"]["title"] == "a sample"
    assert found["attributes"]["fields"] == {"levels": [-3, 500]}
    assert found["attributes"]["fields/u"] == {"scale": [0.25], "unknown": ["NaN"], "_FillValue": [-1]}


@pytest.mark.parametrize("name", CONTAINERS)
def test_a_dataset_is_described_as_a_whole_and_by_step(listed, name):
    datasets = listed[name]["datasets"]
    whole, first, *_ = datasets["fields/u"]
    assert (whole["kind"], whole["dtype"], whole["fill"]) == (STEPS, type_number("f4"), -1)
    assert (whole["shape"], first["shape"]) == ([3, 7, 9, 11], [7, 9, 11])
    assert (whole["chunks"], first["chunks"]) == ([1, 2, 9, 6], [2, 9, 6])
    assert (whole["dims"], first["dims"]) == (["time", "z", "y", "x"], ["z", "y", "x"])
    assert [(view["kind"], view["shape"]) for view in datasets["p"]] == [
        (PARTICLES, [rows, 3]) for rows in [sum(COUNTS), *COUNTS]
    ]
    assert (datasets["rounded"][0]["rounding"], whole["rounding"]) == ([5, 0], [0, 0])
    assert (datasets["scalar"][0]["kind"], datasets["scalar"][0]["shape"]) == (FIXED, [])
    assert [datasets[dtype][0]["dtype"] for dtype in TYPES] == list(map(type_number, TYPES))


@pytest.mark.parametrize("name", CONTAINERS)
def test_stored_chunks_are_listed_and_those_that_can_match_a_range(listed, name):
    datasets = listed[name]["datasets"]
    (sparse,) = datasets["sparse"]
    assert sparse["shape"] == list(SPARSE)
    assert sparse["stored"]["offsets"] == np.ravel(list(SPARSE_CHUNKS)).tolist()
    assert sparse["from 100 to 200"]["offsets"] == [2**16, 2**18]
    u = datasets["fields/u"]
    assert [view["stored"]["count"] for view in u] == [20, 8, 4, 8]
    assert u[1]["stored"]["shapes"][-6:] == [1, 9, 6, 1, 9, 5]
    assert u[1]["from 100 to 200"]["offsets"] == [0, 0, 0, 0, 0, 6, 2, 0, 0]
    assert u[3]["from 100 to 200"]["offsets"] == [0, 0, 0]
    # Step 2 is rows 12 to 18, in chunks of 5.
    assert (datasets["p"][3]["stored"]["offsets"], datasets["p"][3]["stored"]["shapes"]) == (
        [0, 0, 3, 0],
        [3, 3, 4, 3],
    )
    assert datasets["p"][2]["stored"]["count"] == 0
    assert datasets["i2"][0]["stored"]["bytes"] == [3 * 8 * 2] * 4


def test_a_file_of_h5py_is_listed_with_what_cannot_be_read(listed):
    found = listed["h5py.h5"]
    assert (found["times"], found["groups"]) == ([], ["g"])
    assert found["attributes"]["g"] == {"flag": [1], "texts": ["a", "bc"]}
    assert {
        name: (view["dtype"], view["chunks"], view["dims"]) for name, (view,) in found["datasets"].items()
    } == {
        "big": (type_number("i4"), [0], [""]),
        "flat": (type_number("f8"), [0, 0], ["", ""]),
        "g/packed": (type_number("f4"), [8, 16], ["", ""]),
        "names": (0, [0], [""]),
    }


def test_a_faulty_inquiry_says_why_and_changes_nothing(cpu_site, samples):
    reasons = [
        "`count` is NULL",
        "nothing",
        "`name` is NULL",
        "nothing",
        "there is no step 3; it has 3",
        "negative",
        "it has no steps",
        "`description` is NULL",
        "has `size` 0",
        "lowest value first",
        'has no attribute "nothing"',
        "it is text",
        "its count is 2, and not 1",
        "int8 cannot hold 500",
        "`values` is NULL",
        "it has numbers",
        "`count` cannot be -1",
        "`blocks` is NULL",
    ]
    said = cpu_site.run("contents.c", 2, "-f", next(iter(samples))).splitlines()
    for line, reason in zip(said, reasons, strict=True):
        assert reason in line
        assert line.count("out.h5") == 1
