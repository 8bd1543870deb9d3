"""`gpuwrite info` and `gpuwrite verify`, on our files and on h5py's, whole and damaged."""

import json
import os
import re
import subprocess
import zlib

import h5py
import numpy as np
import pytest
from conversions import refusal


def field(*shape):
    """Returns values with noise in the low bytes only, so that streams have both stored and coded blocks."""
    return (np.random.default_rng(1).random(shape) + np.arange(shape[-1]) / 7 + 64).astype("f4")


def inspect(job, command, path=None, ranks=None, status=0):
    result = job.start([command, "--json", path or job.output], ranks)
    assert result.returncode == status, result.stdout + result.stderr
    return json.loads(result.stdout)


def chunks_of(path, name):
    found = []
    with h5py.File(path) as file:
        file[name].id.chunk_iter(found.append)
    return found


def flip(path, bits):
    content = bytearray(path.read_bytes())
    for bit in bits:
        content[bit // 8] ^= 1 << bit % 8
    path.write_bytes(content)


def inflates(stream):
    try:
        zlib.decompress(stream)
    except zlib.error:
        return False
    return True


def named(found):
    return [(chunk["dataset"], tuple(chunk["origin"])) for chunk in found["damaged_chunks"]]


def reasons(found):
    return {entry["dataset"]: entry["reason"] for entry in found["unchecked"]}


def test_info_agrees_with_h5py(cpu_job):
    cpu_job.add("fields/T", field(40, 50), chunks=[16, 50])
    cpu_job.add("plain", np.arange(10, dtype="u2"), compression={"codec": "none"})
    cpu_job.add("z", np.ones(5, "c8"))
    cpu_job.add("scalar", np.array(3))
    cpu_job.add("empty", np.zeros((0, 2), "f2"))
    cpu_job.write(2)
    info = inspect(cpu_job, "info", ranks=3)
    assert (info["writer"][:9], info["format"], info["steps"]) == ("gpuwrite ", 1, None)
    assert {dataset["name"] for dataset in info["datasets"]} == set(cpu_job.expected)
    with h5py.File(cpu_job.output) as file:
        for listed in info["datasets"]:
            dataset = file[listed["name"]]
            assert (tuple(listed["shape"]), listed["dtype"]) == (dataset.shape, dataset.dtype.name)
            assert listed["chunks"] == (dataset.chunks and list(dataset.chunks))
            assert listed["codec"] == ("deflate" if dataset.compression else "none")
            assert listed["stored_bytes"] == dataset.id.get_storage_size()
            assert listed["ratio"] == (dataset.nbytes / listed["stored_bytes"] if dataset.size else None)
    text = cpu_job.start(["info", cpu_job.output], 3).stdout
    row, _statistics = (line for line in text.splitlines() if line.startswith("fields/T"))
    assert "float32 [40, 50] [16, 50] shuffle+deflate" in " ".join(row.split())


def test_info_counts_committed_steps_and_says_who_is_ahead(cpu_job):
    shapes = {"time": (3,), "T": (4, 2), "U": (3, 2), "p": (70,), "p_count": (3,), "p_offset": (3,)}
    kinds = ["time", "steps", "steps", "particles", "ledger", "ledger"]
    with h5py.File(cpu_job.output, "w") as file:
        for (name, shape), kind in zip(shapes.items(), kinds, strict=True):
            file.create_dataset(name, data=np.ones(shape), maxshape=(None, *shape[1:]))
            file["/"].id.set_comment(name.encode(), f"gpuwrite {kind}".encode())
        file["mask"] = np.ones(9)
    info = inspect(cpu_job, "info")
    steps = {item["name"]: (item["steps"], item["uncommitted_steps"]) for item in info["datasets"]}
    assert (info["steps"], steps["T"], steps["U"]) == (3, (4, 1), (3, 0))
    assert (steps["p"], steps["mask"]) == ((3, 0), (None, 0))
    text = cpu_job.start(["info", cpu_job.output], None).stdout
    assert "T is 1 step ahead" in text
    assert text.count("ahead") == 1


def test_a_chunk_beyond_the_shape_is_no_part_of_the_dataset(cpu_job):
    with h5py.File(cpu_job.output, "w") as file:
        file.create_dataset("x", data=field(777), chunks=(100,), maxshape=(None,), compression="gzip")
    last = chunks_of(cpu_job.output, "x")[-1]
    flip(cpu_job.output, [8 * last.byte_offset])
    # This format has no checksums, so the shape can be changed by itself.
    old, new = (length.to_bytes(8, "little") + b"\xff" * 8 for length in (777, 700))
    cpu_job.output.write_bytes(cpu_job.output.read_bytes().replace(old, new))
    [listed] = inspect(cpu_job, "info")["datasets"]
    assert (listed["chunks_stored"], listed["chunks_beyond_shape"]) == (7, 1)
    assert inspect(cpu_job, "verify")["sound_chunks"] == 7


@pytest.mark.parametrize("ranks", [1, 3])
def test_one_flipped_bit_in_each_of_100_chunks_is_named(job, ranks):
    job.add("a/x", field(90, 500), chunks=[9, 50])
    job.add("y", field(2, 3, 70000)[..., ::-1].copy(), chunks=[1, 1, 35000])
    job.add("z", np.arange(5000), chunks=[100])
    job.write(2)
    random = np.random.default_rng(ranks)
    chunks = [(name, chunk) for name in job.expected for chunk in chunks_of(job.output, name)]
    chosen = [chunks[index] for index in sorted(random.choice(len(chunks), 100, replace=False))]
    content = job.output.read_bytes()

    def harmful_bit(chunk):
        stream = bytearray(content[chunk.byte_offset :][: chunk.size])
        bit = int(random.integers(8 * chunk.size))
        stream[bit // 8] ^= 1 << bit % 8
        return harmful_bit(chunk) if inflates(stream) else 8 * chunk.byte_offset + bit

    flip(job.output, [harmful_bit(chunk) for _, chunk in chosen])

    found = inspect(job, "verify", ranks=ranks, status=1)
    assert named(found) == [(name, chunk.chunk_offset) for name, chunk in chosen]
    assert (found["damaged"], found["sound_chunks"]) == (True, 62)
    job.environment["CUDA_VISIBLE_DEVICES"] = ""
    result = job.start(["verify", job.output], ranks, shell='"$@"; echo "status $?" >&2')
    assert result.stderr.count("status 1") == ranks
    for name, chunk in chosen:
        assert result.stdout.count(f'"{name}", chunk at {list(chunk.chunk_offset)}: ') == 1


def verify_mutants(job, array, mutate):
    """Verifies each stream that `mutate` makes of the one that `array` is stored as.

    Returns that stream, and the mutants that pass.
    """
    job.add("x", array, chunks=array.shape)
    job.write(1)
    with h5py.File(job.output, "r+") as file:
        stream = file["x"].id.read_direct_chunk((0,))[1]
        mutants = [mutant for mutant in mutate(stream) if mutant != stream]
        shape = (len(mutants), array.size)
        dataset = file.create_dataset(
            "mutants", shape, array.dtype, chunks=(1, array.size), shuffle=True, compression="gzip"
        )
        for row, mutant in enumerate(mutants):
            dataset.id.write_direct_chunk((row, 0), mutant)
    caught = {origin[0] for _, origin in named(inspect(job, "verify", status=1))}
    return stream, [mutant for row, mutant in enumerate(mutants) if row not in caught]


def every_flip(stream):
    number = int.from_bytes(stream, "little")
    return [(number ^ 1 << bit).to_bytes(len(stream), "little") for bit in range(8 * len(stream))]


@pytest.mark.parametrize("mask", [0xFFFFFFFF, 0x1F1FFFFF], ids=["stored", "coded"])
def test_every_bit_of_a_stream_is_checked_even_those_that_inflate_ignores(job, mask):
    # The array has no repeats, since a flip can change a match into another that copies the same bytes.
    array = np.random.default_rng(0).integers(1 << 32, size=333, dtype="u4") & mask
    stream, passed = verify_mutants(job, array, every_flip)
    # A coded stream may happen to have no padding.
    assert mask != 0xFFFFFFFF or any(map(inflates, every_flip(stream)))
    assert passed == []


def test_mangled_streams_are_named_and_never_crash(job):
    random = np.random.default_rng(int(os.environ.get("GPUWRITE_FUZZ_SEED", 0)))

    def mangle(stream):
        for _ in range(3000):
            mutant = bytearray(stream)
            for _ in range(random.integers(1, 4)):
                # Half of the changes are where the GPU's framing is.
                at, source = (int(n) for n in random.integers(len(mutant), size=2))
                at -= at % 16 * int(random.integers(2))
                old, new = (int(n) for n in random.choice([0, 1, 2, 16, 32, 5000], 2))
                mutant[at : at + old] = random.bytes(new) if source % 2 else stream[source:][:new]
                mutant = mutant or bytearray(1)
            yield bytes(mutant)

    stream, passed = verify_mutants(job, field(700), mangle)
    assert all(zlib.decompress(mutant) == zlib.decompress(stream) for mutant in passed)


def test_foreign_filters_are_checked_or_named(cpu_job):
    options = {
        "deflate": {"compression": "gzip"},
        "all": {"compression": "gzip", "shuffle": True, "fletcher32": True},
        "fletcher": {"fletcher32": True},
        "lzf": {"compression": "lzf"},
        "scaled": {"scaleoffset": 0, "compression": "gzip"},
        "plain": {"shuffle": True},
    }
    array = np.arange(3003, dtype="i4") % 50
    with h5py.File(cpu_job.output, "w", userblock_size=512) as file:
        for name, keys in options.items():
            file.create_dataset(name, data=array, chunks=(1001,), **keys)
        # netCDF takes the checksum first.
        order = h5py.h5p.create(h5py.h5p.DATASET_CREATE)
        order.set_chunk((1001,))
        order.set_fletcher32()
        order.set_shuffle()
        file.create_dataset("first", data=array.astype("f8"), dcpl=order)
        file.create_dataset("odd", data=np.full(300001, 255, "u1"), chunks=(300001,), fletcher32=True)
        file.create_dataset("words", data=["a", "bc"] * 50, chunks=(10,), compression="gzip")
        file["contiguous"], file["null"] = array, h5py.Empty("f4")
        file["cycle"], file["soft"] = file["/"], h5py.SoftLink("/nowhere")
        file["outside"] = h5py.ExternalLink("absent.h5", "/")
        file[b"caf\xe9"] = np.dtype("f4")
    found = inspect(cpu_job, "verify", ranks=2)
    assert found["sound_chunks"] == 13
    assert reasons(found) == {
        "contiguous": "no checksum",
        "plain": "no checksum",
        "lzf": "gpuwrite lacks the filter lzf (32000)",
        "scaled": "gpuwrite lacks the filter scaleoffset (6)",
        "words": "values of variable length have no checksum",
    }
    assert "not all values could be checked" in cpu_job.start(["verify", cpu_job.output], None).stdout

    content = cpu_job.output.read_bytes()
    victims = ["all", "deflate", "first", "fletcher", "scaled"]
    with h5py.File(cpu_job.output) as file:
        stored = [file[name].id.read_direct_chunk((1001,))[1] for name in victims]
    flip(cpu_job.output, [8 * (content.index(chunk) + len(chunk) - 1) for chunk in stored])
    assert named(inspect(cpu_job, "verify", status=1)) == [(name, (1001,)) for name in victims]


def test_filter_masks_and_decoded_lengths(cpu_job):
    values = bytes(range(100))
    chunks = [(values, 1), (values[:99], 1), (values, 0)]
    chunks += [(zlib.compress(content), 0) for content in (values, values[:99], bytes(10**7))]
    with h5py.File(cpu_job.output, "w") as file:
        dataset = file.create_dataset("x", (600,), "u1", chunks=(100,), compression="gzip")
        for index, (content, mask) in enumerate(chunks):
            dataset.id.write_direct_chunk((100 * index,), content, mask)
    found = inspect(cpu_job, "verify", status=1)
    assert found["unchecked"] == [{"dataset": "x", "chunks": 1, "reason": "no checksum"}]
    assert {chunk["origin"][0]: chunk["fault"] for chunk in found["damaged_chunks"]} == {
        100: "it is stored in 99 bytes, not 100",
        200: "it does not start with a zlib header",
        400: "it decodes to 99 bytes, not 100",
        500: "it decodes to more than 100 bytes",
    }


@pytest.mark.parametrize("libver", ["earliest", "latest"])
@pytest.mark.parametrize("limits", [None, (None, 9, 8), (7, None, 11), (6, 9, None), (None, None, 8)])
def test_coordinates_are_right_in_every_kind_of_index(cpu_job, libver, limits):
    with h5py.File(cpu_job.output, "w", libver=libver) as file:
        dataset = file.create_dataset(
            "x", data=field(6, 9, 8), chunks=(2, 2, 3), maxshape=limits, compression=1
        )
        dataset.id.write_direct_chunk((4, 2, 3), b"rubbish")
    found = inspect(cpu_job, "verify", status=1)
    assert (named(found), found["sound_chunks"]) == ([("x", (4, 2, 3))], 44)


def test_a_truncated_file_has_its_lost_chunks_named(cpu_job):
    with h5py.File(cpu_job.output, "w") as file:
        file.create_dataset("x", data=field(10, 1000), chunks=(1, 1000), compression="gzip")
    os.truncate(cpu_job.output, chunks_of(cpu_job.output, "x")[8].byte_offset + 1)
    found = inspect(cpu_job, "verify", ranks=2, status=1)
    assert named(found) == [("x", (8, 0)), ("x", (9, 0))]
    assert "the file is truncated" in found["damaged_metadata"][0]["fault"]
    assert "the file is truncated" in cpu_job.start(["info", cpu_job.output], None).stderr


def test_a_damaged_size_is_not_allocated(cpu_job):
    with h5py.File(cpu_job.output, "w") as file:
        file.create_dataset("x", data=field(1000), chunks=(1000,), compression="gzip")
    [chunk] = chunks_of(cpu_job.output, "x")
    key = chunk.size.to_bytes(4, "little") + bytes(20) + chunk.byte_offset.to_bytes(8, "little")
    flip(cpu_job.output, [8 * cpu_job.output.read_bytes().index(key) + 31])
    os.truncate(cpu_job.output, 3 << 30)
    [found] = inspect(cpu_job, "verify", status=1)["damaged_chunks"]
    assert "far more than its values take" in found["fault"]
    cpu_job.output.unlink()


@pytest.mark.parametrize(("signature", "words"), [(b"OHDR", ""), (b"FADB", "index"), (b"FHDB", "attributes")])
def test_damaged_metadata_is_named_and_the_rest_is_checked(cpu_job, signature, words):
    cpu_job.add("first", field(100), chunks=[10])
    # Up to 64 attributes stay in the header, and need no heap.
    cpu_job.add("second", field(100), chunks=[10], attrs={f"a{n}": n for n in range(300)})
    cpu_job.write(1)
    flip(cpu_job.output, [8 * (cpu_job.output.read_bytes().rindex(signature) + 20)])
    found = inspect(cpu_job, "verify", ranks=2, status=1)
    [fault] = found["damaged_metadata"]
    assert fault["object"] == "second"
    assert words in fault["fault"]
    assert found["sound_chunks"] >= 10


@pytest.mark.parametrize("command", ["info", "verify"])
@pytest.mark.parametrize(
    ("name", "words"),
    [
        ("absent", "No such file"),
        (".", "not a regular file"),
        ("empty", "not an HDF5"),
        ("text", "not an HDF5"),
        ("stump", "damaged or cut short"),
    ],
)
def test_what_cannot_be_opened_is_one_message(cpu_job, command, name, words):
    for file, content in {"empty": b"", "text": b"hello" * 999, "stump": b"\x89HDF\r\n\x1a\n\x03"}.items():
        (cpu_job.folder / file).write_bytes(content)
    result = cpu_job.start([command, cpu_job.folder / name], 2, shell='"$@"; echo "status $?"')
    assert result.stdout == "status 1\n" * 2
    [line] = result.stderr.splitlines()
    assert words in line


def test_a_file_that_a_writer_has_locked_is_read(cpu_job):
    with h5py.File(cpu_job.output, "w") as file:
        file.create_dataset("x", data=field(100), chunks=(10,), compression="gzip")
        file.flush()
        assert inspect(cpu_job, "verify")["sound_chunks"] == 10


def test_a_file_that_grows_meanwhile_is_sound(cpu_job):
    with h5py.File(cpu_job.output, "w", libver="latest") as file:
        dataset = file.create_dataset(
            "x", data=field(1, 99), chunks=(1, 9), maxshape=(None, 99), compression=1
        )
        file.swmr_mode = True
        command = cpu_job.command(["verify", "--json", cpu_job.output], 2)
        with subprocess.Popen(command, env=cpu_job.environment, stdout=subprocess.PIPE) as verify:
            while verify.poll() is None:
                dataset.resize(len(dataset) + 1, axis=0)
                dataset[-1] = 1
                dataset.flush()
            assert verify.returncode == 0
            assert 11 <= json.load(verify.stdout)["sound_chunks"] <= 11 * len(dataset)
        # A writer that pauses leaves its chunk index beyond the length that the superblock records.
        for _ in range(20):
            dataset.resize(len(dataset) + 1, axis=0)
            dataset[-1] = 1
            dataset.flush()
        assert inspect(cpu_job, "verify")["sound_chunks"] == 11 * len(dataset)


def test_more_chunks_than_one_round_hands_out(cpu_job):
    cpu_job.add("x", np.arange(1, 270001, dtype="i4"), chunks=[1], compression={"codec": "none"})
    cpu_job.add("y", field(100), chunks=[10])
    cpu_job.run(1)
    flip(cpu_job.output, [8 * chunks_of(cpu_job.output, "y")[7].byte_offset])
    found = inspect(cpu_job, "verify", ranks=3, status=1)
    assert found["unchecked"] == [{"dataset": "x", "chunks": 270000, "reason": "no checksum"}]
    assert (named(found), found["sound_chunks"]) == ([("y", (70,))], 9)


def test_our_zarr_store_is_described_as_the_same_hdf5_file_is(cpu_job):
    cpu_job.add("fields/T", field(40, 50), chunks=[16, 50], compression={"keep_bits": 9})
    cpu_job.add("holes", np.repeat([0, 3], 50), chunks=[10], compression={"codec": "none"})
    cpu_job.run(2)
    in_hdf5 = inspect(cpu_job, "info")
    cpu_job.tables["output"]["path"] = "out.zarr"
    cpu_job.run(2)
    in_zarr = inspect(cpu_job, "info", cpu_job.folder / "out.zarr", ranks=2)

    def facts(info):
        keys = ["shape", "dtype", "chunks", "chunks_stored", "rounding", "statistics"]
        with_data = [dataset for dataset in info["datasets"] if dataset["kind"] == "fixed"]
        for dataset in with_data:  # The sums are taken in another order.
            dataset["statistics"]["all"]["std"] = round(dataset["statistics"]["all"]["std"], 12)
        return info["writer"], {dataset["name"]: [dataset[key] for key in keys] for dataset in with_data}

    assert facts(in_zarr) == facts(in_hdf5)
    assert facts(in_zarr)[1]["holes"][3] == 5


def test_damage_to_our_zarr_store_is_named(job):
    for name in "abcd":
        job.add(name, field(40, 50), chunks=[40, 50])
    job.tables["output"]["path"], job.output = "out.zarr", job.folder / "out.zarr"
    job.run(1)
    shards = {name: job.output / name / "c.0.0" for name in "abcd"}
    # The flips hit the shuffle flag (which no checksum covers), the stream, and the index.
    for name, bit in {"a": 16, "b": 8 * 500, "c": -1}.items():
        flip(shards[name], [bit])
    found = inspect(job, "verify", ranks=2, status=1)
    assert (named(found), found["sound_chunks"]) == ([("a", (0, 0)), ("b", (0, 0))], 1)
    assert found["damaged_chunks"][1]["file"] == str(shards["b"])
    [fault] = found["damaged_metadata"]
    assert fault["object"] == "c"
    assert "the shard at [0, 0], c.0.0: its index is damaged" in fault["fault"]


def test_the_codecs_of_other_zarr_stores_are_checked_or_named(cpu_job):
    zarr = pytest.importorskip("zarr")
    options = {
        "gzip": {"compressors": zarr.codecs.GzipCodec()},
        "zstd": {"compressors": zarr.codecs.ZstdCodec(checksum=True)},
        "crc32c": {"compressors": [zarr.codecs.BloscCodec(), zarr.codecs.Crc32cCodec()]},
        "default": {},
    }
    path = cpu_job.folder / "store"
    group = zarr.open_group(path, mode="w")
    for name, keys in options.items():
        group.create_array(name, data=field(300), chunks=(100,), **keys)
    group.create_array("words", shape=2, dtype=str, **options["gzip"])[:] = np.array(["a", "b"])
    (path / "broken").mkdir()
    (path / "broken/zarr.json").write_text("{")
    for name in ["gzip", "zstd", "crc32c"]:
        flip(path / name / "c/1", [-40 if name == "gzip" else -1])
    os.truncate(path / "default/c/2", 50)
    found = inspect(cpu_job, "verify", path, ranks=2, status=1)
    assert named(found) == [("crc32c", (100,)), ("default", (200,)), ("gzip", (100,)), ("zstd", (100,))]
    assert (found["sound_chunks"], reasons(found)) == (7, {"default": "no checksum"})
    assert [fault["object"] for fault in found["damaged_metadata"]] == ["broken"]


def test_real_files_are_listed_and_sound(cpu_job, real_files):
    for path in real_files:
        with h5py.File(path) as file:
            names = []
            file.visit(names.append)
            shapes = {name: file[name].shape for name in names if isinstance(file[name], h5py.Dataset)}
        listed = inspect(cpu_job, "info", path)["datasets"]
        assert {dataset["name"]: tuple(dataset["shape"]) for dataset in listed} == shapes
        assert not inspect(cpu_job, "verify", path, ranks=2)["damaged"]


@pytest.mark.parametrize("lost", ["file", "dataset"])
def test_a_virtual_dataset_with_a_missing_source_is_an_error(cpu_job, lost):
    layout, source = h5py.VirtualLayout((3, 1000), "f4"), cpu_job.folder / "in.h5"
    for row in range(2):
        (cpu_job.folder / str(row)).mkdir()
        with h5py.File(cpu_job.folder / f"{row}/part.h5", "w") as part:
            part["a"] = np.ones(1000, "f4")
        layout[row] = h5py.VirtualSource(f"{row}/part.h5", "a", (1000,))
    with h5py.File(source, "w") as file:
        file.create_virtual_dataset("a", layout, fillvalue=-1)
    cpu_job.add("a", np.repeat(np.float32([[1], [1], [-1]]), 1000, axis=1), input="in.h5", variable="a")
    cpu_job.write(1)
    cpu_job.output.unlink()
    if lost == "file":
        (cpu_job.folder / "0/part.h5").unlink()
    else:
        h5py.File(cpu_job.folder / "0/part.h5", "w").close()
    assert 'its source in "part.h5" is missing' in cpu_job.fail(1)
    assert re.search('source .*part.h5"? is missing', refusal(cpu_job, source, "copy.h5"))
