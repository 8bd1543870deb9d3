"""zstd and LZ4, with hdf5plugin as the reader."""

import json
import struct

import h5py
import numpy as np
import pytest
from test_inspect import chunks_of, field, flip, inspect, named, reasons
from test_writing import TYPES, bits

hdf5plugin = pytest.importorskip("hdf5plugin")

NUMBERS = {"zstd": hdf5plugin.ZSTD_ID, "lz4": hdf5plugin.LZ4_ID}


@pytest.fixture(params=NUMBERS)
def codec(request):
    return request.param


@pytest.fixture
def job(job, device, codec):
    if device == "gpu" and "pip install" in job.start(["doctor"], None).stdout:
        pytest.skip("needs nvCOMP")
    job.tables["compression"] = {"codec": codec}
    return job


def filters_of(dataset):
    properties = dataset.id.get_create_plist()
    return [properties.get_filter(index)[0] for index in range(properties.get_nfilters())]


@pytest.mark.parametrize("ranks", [1, 3])
def test_every_type_reads_back(job, device, codec, ranks):
    random = np.random.default_rng(ranks)
    if (device, codec) != ("gpu", "zstd"):
        job.tables["run"]["memory"] = "4 MiB"
    for dtype in TYPES:
        job.add(f"types/{dtype}", bits(random, (23, 31, 37), dtype), chunks=[5, 16, 37])
    job.add("several rounds", bits(random, (700, 1001), "f4"))
    job.add("several blocks", bits(random, (50_001,), "i2"), chunks=[40_001])
    job.add("one byte each", np.array([1, 0, 255], "u1"), chunks=[1])
    job.add("scalar", np.array(2.5))
    job.add("empty", np.zeros((0, 3)))
    job.add("deflated", field(40, 50), compression={"codec": "deflate"})
    summary = job.write(ranks)
    with h5py.File(job.output) as file:
        assert filters_of(file["types/f4"]) == [
            h5py.h5z.FILTER_SHUFFLE,
            NUMBERS[codec],
            h5py.h5z.FILTER_FLETCHER32,
        ]
    assert summary["datasets"][0]["codec"] == codec
    listed = {dataset["name"]: dataset for dataset in inspect(job, "info")["datasets"]}["types/f4"]
    assert (listed["codec"], listed["filters"]) == (codec, ["shuffle", codec, "fletcher32"])
    assert set(reasons(inspect(job, "verify"))).isdisjoint(set(job.expected) - {"scalar"})


def test_a_flipped_bit_is_caught_by_the_reader_and_by_verify(job):
    array = field(40, 300)
    job.add("x", array, chunks=[1, 300])
    job.write(2)
    random = np.random.default_rng(0)
    *victims, spared = chunks_of(job.output, "x")
    places = [0, 8 * victims[1].size - 1, *(random.integers(8 * chunk.size) for chunk in victims[2:])]
    flip(job.output, [8 * chunk.byte_offset + int(bit) for chunk, bit in zip(victims, places, strict=True)])
    with h5py.File(job.output) as file:
        assert np.array_equal(file["x"][spared.chunk_offset[0]], array[-1])
        for chunk in victims:
            with pytest.raises(OSError):
                file["x"][chunk.chunk_offset[0]]
    assert named(inspect(job, "verify", status=1)) == [("x", chunk.chunk_offset) for chunk in victims]


def test_blocks_near_their_own_size_and_noise_read_back(job, codec):
    # A longer run makes an LZ4 block a byte shorter, so one of these is exactly as long as its input.
    rows = np.tile(np.random.default_rng(0).integers(0, 256, 200, dtype="u1"), (80, 1))
    rows[np.arange(200) < np.arange(80)[:, None]] = 7
    job.add("rows", rows, chunks=[1, 200])
    job.add("noise", np.random.default_rng(1).integers(0, 2**64, 100_000, dtype="u8"))
    assert job.write(1)["datasets"][1]["bytes_out"] < 1.1 * 800_000
    with h5py.File(job.output) as file:
        _, stored = file["rows"].id.read_direct_chunk((0, 0))
    assert codec == "zstd" or stored[:-4] == struct.pack(">QII", 200, 200, 200) + rows[0].tobytes()


def test_rounding_gives_the_values_that_it_gives_with_deflate(job, codec):
    array = field(300, 401)
    for name in (codec, "deflate"):
        job.add(name, array, compression={"codec": name, "keep_bits": 10})
    job.run(2)
    with h5py.File(job.output) as file:
        assert np.array_equal(file[codec], file["deflate"])
        assert not np.array_equal(file[codec], array)


def test_appending_keeps_the_codec(job, codec):
    job.tables["output"]["mode"] = "append"
    job.add("u", generate="turbulence", shape=[20, 30], dtype="float32", steps=2)
    job.run(2)
    job.tables["compression"] = {"codec": "deflate"}
    assert json.loads(job.run(3, "--json").stdout)["datasets"][0]["codec"] == codec

    job.tables["output"]["path"] = "deflated.h5"
    job.run(1)
    job.run(1)
    with h5py.File(job.output) as file, h5py.File(job.folder / "deflated.h5") as deflated:
        assert file["u"].shape == (4, 20, 30)
        assert np.array_equal(file["u"], deflated["u"])


def test_automatic_chunks_suit_nvcomp_and_grow_with_the_dataset(cpu_job, codec):
    cpu_job.tables["compression"] = {"codec": codec}
    for name, length in (("large", 2**30), ("huge", 2**39)):
        cpu_job.add(name, generate="turbulence", shape=[length], dtype="uint8")
    datasets = json.loads(cpu_job.run(1, "--dry-run", "--json").stdout)["datasets"]
    assert [dataset["chunk_bytes"] for dataset in datasets] == [2**16 if codec == "zstd" else 2**20, 2**21]


def test_real_arrays_read_back(job, real_data):
    for path in sorted(real_data.glob("*.npy")):
        job.add(path.stem, np.load(path), input=path)
    summary = job.write(2)
    assert summary["bytes_out"] < summary["bytes_in"] / 1.2


def test_hdf5plugins_files_are_inputs_and_can_be_verified(cpu_job, codec):
    array, path = field(300, 400), cpu_job.folder / "theirs.h5"
    options = hdf5plugin.Zstd(clevel=9) if codec == "zstd" else hdf5plugin.LZ4(nbytes=50_001)
    with h5py.File(path, "w") as file:
        file.create_dataset(
            "checked", data=array, chunks=(100, 400), shuffle=True, fletcher32=True, **options
        )
        file.create_dataset("bare", data=array, chunks=(100, 400), **options)
    for name in ("checked", "bare"):
        cpu_job.add(name, array, input=path, variable=name)
    cpu_job.environment["HDF5_PLUGIN_PRELOAD"] = "::"
    cpu_job.write(2)
    found = inspect(cpu_job, "verify", path)
    assert (found["sound_chunks"], reasons(found)) == (3, {"bare": "no checksum"})

    with h5py.File(path, "r+") as file:
        short = file.create_dataset("short", data=array[:99], chunks=(99, 400), **options)
        file["bare"].id.write_direct_chunk((0, 0), short.id.read_direct_chunk((0, 0))[1])
        file["bare"].id.write_direct_chunk((100, 0), b"rubbish")
    too_short, rubbish = inspect(cpu_job, "verify", path, status=1)["damaged_chunks"]
    assert too_short["fault"] == "it decodes to 158400 bytes, not 160000"
    assert rubbish["fault"].startswith(f"its {codec} stream is invalid")
