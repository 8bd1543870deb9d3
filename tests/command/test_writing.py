"""Every value that goes in comes out of readers that we did not write."""

import statistics
import zlib

import h5py
import numpy as np
import pytest

TYPES = ["i1", "i2", "i4", "i8", "u1", "u2", "u4", "u8", "f2", "f4", "f8", "c8", "c16"]


def bits(random, shape, dtype):
    """Returns random bit patterns, including NaNs with payloads. Some bytes are regular enough to
    compress."""
    dtype = np.dtype(dtype)
    raw = random.integers(0, 256, (*shape, dtype.itemsize), dtype="u1")
    raw[..., ::2] //= random.choice([1, 32, 255]).astype("u1")
    return raw.view(dtype).reshape(shape)


def smooth(shape):
    return np.sin(np.arange(np.prod(shape)) / 300).astype("f4").reshape(shape)


def inflated_size(content, start):
    """Returns the decoded size of the zlib stream at `start`, if there is such a stream."""
    try:
        return len(zlib.decompressobj().decompress(memoryview(content)[start:]))
    except zlib.error:
        return None


def stored_chunks(dataset):
    found = []
    dataset.id.chunk_iter(found.append)
    return found


@pytest.mark.parametrize("io", ["pwrite", "mpi-io"])
@pytest.mark.parametrize("ranks", [1, 3, 4])
@pytest.mark.every_mpi
def test_every_type_reads_back_in_h5py_and_h5dump(job, ranks, io):
    random = np.random.default_rng(ranks)
    job.tables["output"]["io"] = io
    job.tables["run"]["memory"] = "1 MiB"
    for dtype in TYPES:
        job.add(f"types/{dtype}", bits(random, (23, 31, 37), dtype), chunks=[5, 16, 37])
    job.add("several rounds", bits(random, (700, 1001), "f4"))
    job.add("uncompressed", bits(random, (300, 1001), "f4"), compression={"codec": "none"})
    job.write(ranks)
    job.check_with_h5dump()


def test_64_ranks_and_fewer_chunks_than_ranks(job):
    job.tables["run"]["memory"] = "64 MiB"
    job.add("many chunks", smooth((130, 67, 31)), chunks=[4, 16, 31])
    job.add("three chunks", smooth((30, 5)), chunks=[10, 5])
    job.add("scalar", np.array(2.5))
    assert job.write(64)["ranks"] == 64
    job.check_with_h5dump()


@pytest.mark.parametrize("seed", range(5))
def test_random_shapes_types_chunks_and_layouts(job, seed):
    random = np.random.default_rng(seed)
    job.tables["run"]["memory"] = "4 MiB"
    for index in range(27):
        ndim = index % 9
        side = int(20_000 ** (1 / max(ndim, 1))) + 1
        shape = tuple(int(random.integers(1, side + 1)) * (random.random() > 0.03) for _ in range(ndim))
        array = bits(random, shape, random.choice(["<", ">"]) + random.choice(TYPES))
        keys = {"compression": {"codec": str(random.choice(["deflate", "deflate", "none"]))}}
        if random.random() < 0.7:
            keys["chunks"] = [int(random.integers(length // 4, length + 2)) or 1 for length in shape]
        job.add(f"d{index}", np.array(array, order=random.choice(["C", "F"])), **keys)
    job.write(int(random.integers(1, 8)))


def test_it_runs_without_a_launcher(job):
    job.add("x", smooth((100, 100)))
    assert job.write(None)["ranks"] == 1


def test_two_datasets_of_tens_of_thousands_of_chunks(job, device):
    # The emulator takes a millisecond for a chunk of any size.
    length = 3000 if device == "emulated" else 30_000
    job.add("a", np.arange(1, 4 * length + 1, dtype="i2") | 1, chunks=[4])
    job.add("b", smooth((length, 3)) + 2, chunks=[1, 3])
    assert [dataset["chunks_stored"] for dataset in job.write(3)["datasets"]] == [length, length]


@pytest.mark.parametrize("codec", ["deflate", "none"])
def test_chunks_of_only_the_fill_value_are_not_stored(job, codec):
    job.tables["compression"] = {"codec": codec}
    masked = np.full((50, 70), 1e20, "f4")
    masked[49, 69] = 1
    zeros = np.zeros((50, 70))
    zeros[0, 0] = -0.0
    nans = np.full((50, 70), np.nan)
    nans.view("u8")[20, 20] += 1
    job.add("masked", masked, chunks=[16, 16], fill_value=1e20)
    job.add("zeros", zeros, chunks=[16, 16])
    job.add("nans", nans, chunks=[16, 16], fill_value=float("nan"))
    job.add("complex", np.full((50, 70), 1 - 2j), chunks=[16, 16], fill_value=[1, -2])
    job.write(3)
    with h5py.File(job.output) as file:
        offsets = {name: [chunk.chunk_offset for chunk in stored_chunks(file[name])] for name in file}
        assert offsets == {"masked": [(48, 64)], "zeros": [(0, 0)], "nans": [(16, 16)], "complex": []}
        assert "_FillValue" not in file["zeros"].attrs
        assert file["masked"].attrs["_FillValue"].dtype == "f4"
        assert file["masked"].attrs["_FillValue"] == file["masked"].fillvalue == np.float32(1e20)


def test_edge_chunks_are_padded_with_the_fill_value(job):
    job.add("x", np.ones((5, 7), "u1"), chunks=[4, 4], fill_value=9)
    job.write(2)
    with h5py.File(job.output) as file:
        mask, stream = file["x"].id.read_direct_chunk((4, 4))
    assert (mask, zlib.decompress(stream)) == (0, bytes([1, 1, 1] + [9] * 13))


def test_incompressible_data_grows_by_under_a_fifth_of_a_percent(job):
    job.add("noise", np.random.default_rng(0).integers(0, 2**64, (97, 101, 103), dtype="u8"))
    summary = job.write(3)
    assert job.output.stat().st_size == summary["bytes_out"] < 1.002 * summary["bytes_in"]


@pytest.mark.parametrize("dtype", ["float16", "float32", "complex128", "uint8", "int64"])
def test_a_generated_field_is_the_same_at_any_rank_count_and_on_any_device(job, dtype):
    job.add("field", generate="turbulence", shape=[21, 34, 75], dtype=dtype, chunks=[8, 8, 50])
    job.tables["output"]["mode"] = "overwrite"
    assert job.write(3)["datasets"][0]["synthetic"]
    with h5py.File(job.output) as file:
        field = job.expected["field"] = file["field"][()]
        assert "synthetic" in file["field"].attrs["source"]
    values = field.real.astype("f8")
    assert 0 < np.abs(np.diff(values)).mean() < values.std() / 2, "it should vary, and smoothly"

    job.tables["run"]["device"] = "cpu"
    del job.datasets[0]["chunks"]
    job.write(1)


def test_attributes_keep_their_types(cpu_job):
    attrs = {"units": "°C", "n": 3, "x": 0.5, "range": [1, 2.5], "names": ["a", "bé"], "ok": True, "none": []}
    cpu_job.add("température de l'air", smooth((4,)), attrs=attrs)
    cpu_job.write(3)
    with h5py.File(cpu_job.output) as file:
        found = {
            name: np.asarray(value).tolist() for name, value in file["température de l'air"].attrs.items()
        }
    assert list(found.items()) == list(attrs.items())
    assert [type(found[name]) for name in ("n", "x", "ok")] == [int, float, bool]


def test_netcdf_reads_the_file_and_can_add_to_it(job):
    netcdf = pytest.importorskip("netCDF4")
    array = np.where(smooth((40, 50)) > 0.9, np.float32(1e20), smooth((40, 50)))
    job.add("fields/T", array, fill_value=1e20, attrs={"units": "K"}, chunks=[16, 16])
    job.write(3)
    with netcdf.Dataset(job.output, "a") as file:
        assert file["fields/T"].units == "K"
        assert np.array_equal(file["fields/T"][:].mask, array == np.float32(1e20))
        assert np.array_equal(file["fields/T"][:].filled(), array)
        file.history = "checked"


def test_h5py_can_change_the_file_afterwards(job):
    array = smooth((64, 64))
    job.add("x", array, chunks=[16, 16])
    job.write(3)
    with h5py.File(job.output, "r+") as file:
        file["x"][10:20] = array[10:20] = 7
        file["y"] = np.arange(1000)
    with h5py.File(job.output) as file:
        assert np.array_equal(file["x"], array)


@pytest.mark.parametrize("ranks", [1, 3, 4])
def test_the_rust_example_writes_slabs_that_cut_through_chunks(job, ranks):
    result = job.start([job.output], ranks, program="examples/slabs")
    assert result.returncode == 0, result.stderr
    with h5py.File(job.output) as file:
        assert np.array_equal(file["ramp"], np.arange(1009 * 733).reshape(1009, 733) / 8)
        chunks, chunk_bytes = stored_chunks(file["ramp"]), 8 * np.prod(file["ramp"].chunks)
    # A chunk that was written twice would have left a stream that the index does not point to.
    rest = bytearray(job.output.read_bytes())
    for chunk in chunks:
        assert inflated_size(rest, chunk.byte_offset) == chunk_bytes
        rest[chunk.byte_offset : chunk.byte_offset + chunk.size] = bytes(chunk.size)
    assert [
        at for at, byte in enumerate(rest) if byte == 0x78 and inflated_size(rest, at) == chunk_bytes
    ] == []


@pytest.mark.gpu
def test_one_rank_writes_past_every_32_bit_limit(cpu_job, has_gpu):
    if not has_gpu:
        pytest.skip("needs a GPU")
    job, lengths = cpu_job, {"a": 2**31 - 8, "b": 2**32 + 8}
    job.tables["run"].update(device="cuda", memory="16 GiB")
    job.tables["output"]["mode"] = "overwrite"
    period = np.random.default_rng(0).integers(0, 256, 1_000_003, dtype="u1")
    for name, length in lengths.items():
        np.resize(period, length).tofile(job.folder / name)
        job.add(name, input=name, shape=[length], dtype="uint8")
    for io in ("pwrite", "mpi-io"):
        job.tables["output"]["io"] = io
        job.run(1)
        with h5py.File(job.output) as file:
            for name, length in lengths.items():
                for start in (0, 2**30, min(2**31, length - 9) - 2**20, length - 2**21):
                    positions = np.arange(start, min(start + 2**21, length))
                    assert np.array_equal(file[name][start : start + 2**21], period[positions % period.size])
    for path in job.folder.iterdir():
        path.unlink()


@pytest.mark.parametrize("files", [1, "node"])
def test_ranks_that_share_a_local_file_write_large_ranges_side_by_side(cpu_job, files):
    """The whole huge pages in ranges of this size go through mappings, and the ends through `pwrite`."""
    random = np.random.default_rng(3)
    cpu_job.tables["output"].update(files=files, sync=False)
    for name, length in {"first": 2301, "small": 7, "second": 1907}.items():
        cpu_job.add(name, bits(random, (length, 5003), "f4"))
    cpu_job.write(5)
    assert cpu_job.start(["verify", cpu_job.output], None).returncode == 0


def test_real_arrays_read_back_and_are_as_small_as_zlib_makes_them(job, device, real_data):
    for path in sorted(real_data.glob("*.npy")):
        job.add(path.stem, np.load(path), input=path)
    job.write(4)
    with h5py.File(job.output) as file:
        shares = []
        for dataset in file.values():
            streams = [
                dataset.id.read_direct_chunk(chunk.chunk_offset)[1] for chunk in stored_chunks(dataset)
            ]
            by_zlib = sum(len(zlib.compress(zlib.decompress(stream), 4)) for stream in streams)
            shares.append(by_zlib / sum(map(len, streams)))
    assert statistics.geometric_mean(shares) >= 0.99
    assert device != "cpu" or min(shares) >= 1 / 1.03
    job.check_with_h5dump()
