"""Whole files, from HDF5 to HDF5."""

import json
import os
import shutil
import subprocess

import h5py
import numpy as np
import pytest
from conversions import Description, arguments, assert_same, convert, field, refusal, write_awkward


@pytest.fixture
def awkward(tmp_path):
    return write_awkward(tmp_path / "awkward.h5")


def converting(job, source, **compression):
    job.tables |= {"input": {"path": source}, "compression": compression}
    return job


@pytest.mark.parametrize("ranks", [1, 3])
def test_real_files_keep_their_values_attributes_and_structure(cpu_job, real_files, ranks):
    for source in real_files:
        assert_same(source, convert(cpu_job, source, source.name, ranks=ranks)[0])


def test_everything_that_hdf5_has_is_carried_over(job, awkward):
    target, summary = convert(job, awkward, "out.h5", ranks=3)
    assert_same(awkward, target)
    compressed = {dataset["name"].removeprefix("z data/") for dataset in summary["datasets"]}
    assert compressed >= {
        "chunked",
        "big-endian",
        "complex",
        "parts",
        "flags",
        "colours",
        "of a named number",
    }
    assert summary["left_out"] == []
    with h5py.File(target) as file:
        # Filters do not reach the table's strings.
        assert (file["z data/half"].compression, file["a table"].compression) == ("gzip", None)
        assert (file["z data/unwritten"].id.get_num_chunks(), file["texts"].id.get_num_chunks()) == (0, 2)
    assert job.start(["verify", target], None).returncode == 0


def test_no_compressed_array_grows(job):
    source, random = job.folder / "in.h5", np.random.default_rng(0)
    quantised = random.choice(field(200), (100, 300))
    table = np.zeros(5000, [("value", "f4"), ("name", "S12")])
    table["value"], table["name"] = quantised.flat[:5000], random.choice(["alpha beta", "gamma"], 5000)
    counts = random.poisson(np.linspace(1, 9, 30_000)).astype("i4")
    with h5py.File(source, "w") as file:
        file.create_dataset("quantised", data=quantised, chunks=(64, 128), compression=4, fletcher32=True)
        file.create_dataset("table", data=table, compression=9)
        file.create_dataset("counts", data=counts, chunks=(30_000,), compression=9, shuffle=True)
        file.create_dataset("scaled", data=field((100, 300)), scaleoffset=1, fillvalue=-1)
        file.create_dataset("smooth", data=field((100, 300)), compression=4)
    target, summary = convert(job, source, "out.h5", ranks=2)
    assert_same(source, target)
    assert "smooth" in [dataset["name"] for dataset in summary["datasets"]]
    with h5py.File(source) as before, h5py.File(target) as after:
        growth = {
            name: after[name].id.get_storage_size() / before[name].id.get_storage_size() for name in after
        }
        damaged = before["table"].id.get_chunk_info(1).byte_offset + 20
    assert max(growth.values()) <= 1.04 and growth["smooth"] < 0.95, growth

    with source.open("r+b") as file:
        file.seek(damaged)
        file.write(bytes(8))
    assert "damaged" in refusal(job, source, "bad.h5")


@pytest.mark.parametrize("codec", ["none", "zstd"])
def test_the_newest_format_becomes_one_that_hdf5_1_10_reads(cpu_job, codec):
    pytest.importorskip("hdf5plugin")
    source = write_awkward(cpu_job.folder / "new.h5", libver="latest", track_order=True)
    target, _ = convert(cpu_job, source, "out.h5", "--codec", codec, "--memory", "1M")
    assert_same(source, target)
    subprocess.run(["h5dump", "-H", target], check=True, capture_output=True)


def test_chunks_are_kept_unless_tiny_too_large_or_overridden(cpu_job):
    source, values = cpu_job.folder / "in.h5", field((64, 64, 128))
    shapes = {"kept": (64, 16, 16), "tiny": (64, 1, 1), "large": (64, 64, 128), "set": (8, 64, 128)}
    with h5py.File(source, "w") as file:
        for name, chunks in shapes.items():
            file.create_dataset(name, data=values, chunks=chunks, compression=1, shuffle=True)
        file["alias"] = h5py.SoftLink("set")
    converting(cpu_job, source).tables["run"]["memory"] = "4 MiB"
    cpu_job.datasets = [{"name": "/alias", "chunks": [5, 7, 100], "compression": {"codec": "none"}}]
    cpu_job.run(3)
    assert_same(source, cpu_job.output)
    with h5py.File(cpu_job.output) as file:
        assert (file["kept"].chunks, file["tiny"].chunks) == ((64, 16, 16), (64, 8, 128))
        assert np.prod(file["large"].chunks) * 4 < 400_000
        assert (file["set"].chunks, file["set"].compression) == ((5, 7, 100), None)


@pytest.mark.parametrize("target", ["out.h5", "out.zarr"])
def test_a_vast_sparse_array_costs_only_its_chunks(cpu_job, target):
    source, values = cpu_job.folder / "in.h5", field((50, 100), "f8")
    places = [np.s_[0, :50, :100], np.s_[17, 100_025:100_075, 500_050:500_150], np.s_[30, -50:, -100:]]
    with h5py.File(source, "w", libver="latest") as file:
        shape, limits = (31, 262_143, 1_048_575), (None, None, 1_048_575)
        dataset = file.create_dataset("a", shape, "f8", chunks=(1, 50, 1000), maxshape=limits, fillvalue=-1)
        for place in places:
            dataset[place] = values
    middle, _ = convert(cpu_job, source, target, ranks=3)
    back, summary = convert(cpu_job, middle, "back.h5")
    assert summary["datasets"][0]["chunks_stored"] == 5
    assert sum(path.stat().st_size for path in cpu_job.folder.rglob("*")) < 16 << 20
    with h5py.File(back) as file:
        assert all((file["a"][place] == values).all() for place in places)
        assert file["a"][5, 5, 5] == file["a"][0, 0, 100] == -1


def test_rounding_passes_over_coordinates_and_what_else_must_stay_exact(cpu_job):
    source, values = cpu_job.folder / "in.nc", field((20, 400))
    exact = {
        "aux": {},
        "g/edges": {},
        "area": {},
        "height": {"axis": "Z"},
        "when": {"units": "days since 2000-01-01"},
        "packed": {"add_offset": 1000.0},
        "coarse": {"_QuantizeBitRoundNumberOfSignificantBits": 4},
        "spared": {},
    }
    rounded = {"g/t": {"coordinates": "aux", "cell_measures": "area: ../area"}, "g/aux2": {}, "own": {}}
    with h5py.File(source, "w") as file:
        for name, attributes in (exact | rounded).items():
            file.create_dataset(name, data=values).attrs.update(attributes)
        file["x"], file["setting"], file["counts"] = values[0], values[0, :3], values.astype("i4")
        file["x"].make_scale()
        file["x"].attrs["bounds"] = "/g/edges"
    converting(cpu_job, source, keep_bits=7).datasets = [
        {"name": "spared", "compression": {"keep_bits": "all"}},
        {"name": "own", "compression": {"abs_error": 0.5}},
    ]
    summary = json.loads(cpu_job.run(2, "--json").stdout)
    assert summary["not_rounded"].keys() == exact.keys() - {"spared"} | {"x"}
    with h5py.File(source) as before, h5py.File(cpu_job.output) as after:
        for name in [*exact, "x", "setting", "counts"]:
            assert np.array_equal(before[name], after[name]), name
            assert list(before[name].attrs) == list(after[name].attrs)
        for name in "g/t", "g/aux2":
            assert 2**-9 < abs(after[name][()] / values - 1).max() <= 2**-8
            assert after[name].attrs["quantization_nsb"] == 7
        assert np.array_equal(after["own"], np.round(values))
        assert after["quantization_info"].attrs["algorithm"] == "bitround"

    # Asking for fewer bits rounds the values again, and asking for more bits changes nothing.
    assert_same(cpu_job.output, convert(cpu_job, cpu_job.output, "exact.h5")[0])
    with h5py.File(convert(cpu_job, cpu_job.output, "fewer.h5", "--keep-bits", "5")[0]) as file:
        assert file["g/t"].attrs["quantization_nsb"] == 5
    with h5py.File(convert(cpu_job, cpu_job.output, "more.h5", "--keep-bits", "9")[0]) as file:
        assert file["g/t"].attrs["quantization_nsb"] == 7

    cpu_job.output.unlink()
    cpu_job.datasets = [{"name": "aux", "compression": {"keep_bits": 20}}]
    assert 'dataset "aux"' in (message := cpu_job.fail()) and "coordinate" in message


def test_rounding_neither_hides_a_value_nor_reveals_one(job):
    source = job.folder / "in.h5"
    values = np.resize(np.array([-999.9, -1000, -999.8, 1e20, 100.3, 100.6, 0.4, -0.3, 57.3], "f4"), 9000)
    attributes = {
        "fill": {"_FillValue": np.float32(-999.9), "missing_value": -999.9},
        "marks": {"_FillValue": np.float32(1e20), "missing_value": [-999.9, 57.0]},
        "range": {"valid_range": np.float32([0, 100.4])},
    }
    with h5py.File(source, "w") as file:
        for name, own in attributes.items():
            file.create_dataset(name, data=values, fillvalue=own.get("_FillValue")).attrs.update(own)
    target, summary = convert(job, source, "out.h5", "--abs-error", "0.5", ranks=2)
    expected = {
        "fill": [-999.9, -1000, -1000, 1e20, 100, 101, 0, 0, 57],
        "marks": [-999.9, -1000, -1000, 1e20, 100, 101, 0, 0, 57.3],
        "range": [-1000, -1000, -1000, 1e20, 100, 101, 0, -0.3, 57],
    }
    with h5py.File(target) as file:
        for dataset in summary["datasets"]:
            found = file[dataset["name"]][()]
            assert np.array_equal(found, np.resize(np.float32(expected.pop(dataset["name"])), 9000))
            assert dataset["max_error"] == abs(found - values).max()
            assert file[dataset["name"]].attrs["quantization_maximum_absolute_error"] == 0.5
    assert not expected


def test_a_file_of_steps_can_still_be_appended_to(cpu_job):
    cpu_job.tables["compression"] = {"keep_bits": 9}
    cpu_job.add("u", generate="turbulence", shape=[8, 16, 32], steps=3, dims=["z", "y", "x"])
    cpu_job.add("mean", generate="turbulence", shape=[], steps=3)
    cpu_job.run(None)
    target, _ = convert(cpu_job, cpu_job.output, "copy.h5", ranks=3)
    assert_same(cpu_job.output, target)
    cpu_job.tables["output"]["mode"] = "append"
    cpu_job.run(None)
    cpu_job.run(None, "--output", target)
    assert_same(cpu_job.output, target)
    assert Description(target)["/u form"][1] == (6, 8, 16, 32)

    # Without `time`, the steps must not be taken for steps that were never committed.
    timeless, _ = convert(cpu_job, target, "timeless.h5", "--exclude", "time", "--skip-unsupported")
    with h5py.File(target) as before, h5py.File(convert(cpu_job, timeless, "again.h5")[0]) as after:
        assert np.array_equal(before["u"], after["u"])


def test_inputs_may_have_any_filter_that_can_be_read(cpu_job):
    plugins, source = pytest.importorskip("hdf5plugin"), cpu_job.folder / "in.h5"
    # h5py may have found netCDF4's plugins, which belong to another copy of HDF5.
    plugins.register(force=True)
    with h5py.File(source, "w") as file:
        for name, codec in {"blosc": plugins.Blosc(), "zstd": plugins.Zstd(), "lz4": plugins.LZ4()}.items():
            for length in 200, 20_000:
                file.create_dataset(f"{name}{length}", data=np.arange(length, dtype="i4") // 50, **codec)
    assert_same(source, convert(cpu_job, source, "out.h5")[0])


def test_virtual_datasets_are_given_their_values(cpu_job):
    source, values = cpu_job.folder / "in.h5", field((30, 40))
    with h5py.File(cpu_job.folder / "part.h5", "w") as part, h5py.File(source, "w") as file:
        layout = h5py.VirtualLayout((40, 40), "f4")
        layout[5:35] = h5py.VirtualSource(part.create_dataset("a", data=values))
        file.create_virtual_dataset("a", layout, fillvalue=-1)
    target, summary = convert(cpu_job, source, "out.h5")
    assert "virtual" in summary["stderr"]
    assert_same(source, target)
    (cpu_job.folder / "part.h5").unlink()
    with h5py.File(target) as file:
        assert np.array_equal(file["a"][5:35], values)


def test_what_cannot_be_carried_over_is_refused_by_name_until_it_is_left_out(cpu_job):
    source = cpu_job.folder / "in.h5"
    with h5py.File(source, "w", userblock_size=512) as file:
        file.create_dataset("g/lzf", data=np.zeros(1000), compression="lzf")
        file["x"], file["kept"], file["unwanted"] = np.arange(3.0), np.ones(3), np.ones(3)
        file["kept"].attrs["source"] = file["g/lzf"].ref
        file["x"].make_scale()
        for name in "kept", "unwanted":
            file[name].dims[0].attach_scale(file["x"])
    for flags in [], ["--dry-run"]:
        message = refusal(cpu_job, source, "out.h5", *flags, ranks=2)
        assert all(part in message for part in ['"g/lzf"', "32000", '"kept@source"', '"(user block)"'])
    assert '"kept@DIMENSION_LIST"' in refusal(cpu_job, source, "out.h5", "--exclude", "x")
    assert 'did you mean "unwanted"' in refusal(cpu_job, source, "out.h5", "--exclude", "unwnated")

    names = ["(user block)", "g", "kept@source", "unwanted"]
    converting(cpu_job, source).tables["input"]["exclude"] = names
    assert json.loads(cpu_job.run(None, "--json").stdout)["left_out"] == names
    with h5py.File(cpu_job.output) as file:
        assert (list(file), list(file["kept"].attrs)) == (["kept", "x"], ["DIMENSION_LIST"])
        assert [file[user].name for user, _ in file["x"].attrs["REFERENCE_LIST"]] == ["/kept"]
    _, summary = convert(cpu_job, source, "skipped.h5", "--skip-unsupported")
    assert summary["left_out"] == ["(user block)", "g/lzf", "kept@source"]
    assert 'warning: left out "g/lzf"' in summary["stderr"]


@pytest.mark.parametrize(
    ("change", "said"),
    [
        ({"name": "chunkd"}, 'no dataset "chunkd"; did you mean "z data/chunked"'),
        ({"name": "a table", "compression": {"keep_bits": 3}}, "copied as it is"),
        ({"name": "z data/holes", "compression": {"keep_bits": 3}}, "stored exactly"),
        ({"name": "z data/half", "chunks": [3]}, "do not suit shape"),
        ({"name": "z data/half", "dtype": "f4"}, "remove `dtype`"),
    ],
)
def test_a_wrong_override_is_explained(cpu_job, awkward, change, said):
    converting(cpu_job, awkward).datasets = [change]
    assert said in cpu_job.fail(ranks=2)


def test_neither_the_input_nor_an_earlier_output_is_lost(cpu_job, awkward):
    (cpu_job.folder / "link.h5").symlink_to(awkward)
    cpu_job.output.write_text("earlier")
    assert "the same" in refusal(cpu_job, awkward, "link.h5", "--overwrite")
    assert "--overwrite" in refusal(cpu_job, awkward, "out.h5")
    assert "missing.h5" in refusal(cpu_job, cpu_job.folder / "missing.h5", "out.h5", "--overwrite")
    with h5py.File(awkward) as file:
        chunk = file["z data/chunked"].id.get_chunk_info(9)
    with awkward.open("r+b") as file:
        os.pwrite(file.fileno(), b"damage", chunk.byte_offset + 100)
    assert "z data/chunked" in refusal(cpu_job, awkward, "out.h5", "--overwrite", ranks=3)
    assert cpu_job.output.read_text() == "earlier"


@pytest.mark.parametrize("target", ["out.h5", "out.zarr"])
def test_a_conversion_that_fails_or_is_killed_leaves_no_output(cpu_job, target):
    source = cpu_job.folder / "in.h5"
    with h5py.File(source, "w") as file:
        file["a"] = field((20, 100_000))
    assert "too large" in refusal(cpu_job, source, target, shell='ulimit -f 9000; "$@"').lower()

    command = cpu_job.command(arguments(cpu_job, source, target, ["--memory", "1M"]), None)
    with subprocess.Popen(command, env=cpu_job.environment, stderr=subprocess.PIPE, text=True) as process:
        next(line for line in process.stderr if "%" in line)
        process.kill()
    if (cpu_job.folder / target).exists():
        # The kill came after the conversion had finished, so the output must be whole.
        assert_same(source, convert(cpu_job, cpu_job.folder / target, "in.h5.back")[0])
        (cpu_job.folder / "in.h5.back").unlink()
    convert(cpu_job, source, target, "--overwrite")
    assert sorted(path.name for path in cpu_job.folder.iterdir()) == ["in.h5", target]


def test_a_conversion_can_be_previewed_and_tuned(cpu_job, awkward):
    converting(cpu_job, awkward, keep_bits=8)
    preview = json.loads(cpu_job.run(2, "--dry-run", "--json").stdout)
    roundings = {dataset["name"]: dataset["rounding"] for dataset in preview["datasets"]}
    assert (roundings["z data/chunked"], roundings["z data/holes"]) == ({"keep_bits": 8}, None)
    assert "a table" in preview["copied"]
    tuning = cpu_job.start(["tune", cpu_job.config], None)
    assert tuning.returncode == 0 and "z data/chunked" in tuning.stdout, tuning.stderr
    assert not cpu_job.output.exists()


def test_high_effort_makes_a_smaller_file_of_the_same_values(cpu_job):
    source = cpu_job.folder / "in.h5"
    with h5py.File(source, "w") as file:
        file["a"] = np.round(np.sin(np.arange(60_000) / 37) * 900).astype("i2")
    normal, high = (
        convert(cpu_job, source, f"{level}.h5", "--effort", level) for level in ("normal", "high")
    )
    assert high[1]["datasets"][0]["bytes_out"] < normal[1]["datasets"][0]["bytes_out"]
    assert_same(source, high[0])


def test_files_that_the_input_leads_to_are_not_replaced(cpu_job):
    source, values = cpu_job.folder / "in.h5", field((30, 40))
    with h5py.File(cpu_job.folder / "part.h5", "w") as part, h5py.File(source, "w") as file:
        layout = h5py.VirtualLayout(values.shape, "f4")
        layout[:] = h5py.VirtualSource("part.h5", "a", part.create_dataset("a", data=values).shape)
        file.create_virtual_dataset("virtual", layout)
        file.create_dataset("raw", data=values, external=cpu_job.folder / "raw.bin")
        file["link"] = h5py.ExternalLink("linked.h5", "/a")
    shutil.copy(cpu_job.folder / "part.h5", cpu_job.folder / "linked.h5")
    for name, target in {"virtual": "part.h5", "raw": "raw.bin", "link": "linked.h5"}.items():
        assert f'its "{name}" lies in' in refusal(cpu_job, source, target, "--overwrite")

    # A job starts by removing the partial file that a killed job has left.
    rescued = (cpu_job.folder / "part.h5").rename(cpu_job.folder / "out.h5.gpuwrite-partial")
    assert "the same" in refusal(cpu_job, rescued, "out.h5")
    cpu_job.add("a", input=rescued.name, variable="a")
    assert "both an input and the output" in cpu_job.fail(1)
    assert "part.h5 is missing" in refusal(cpu_job, source, "other.h5")


def test_a_small_virtual_dataset_needs_its_source_too(cpu_job):
    source, parts = cpu_job.folder / "in.h5", cpu_job.folder / "parts"
    parts.mkdir()
    with h5py.File(parts / "part.h5", "w") as part, h5py.File(source, "w") as file:
        layout = h5py.VirtualLayout((3,), "i4")
        layout[:] = h5py.VirtualSource("part.h5", "a", part.create_dataset("a", data=[1, 2, 3]).shape)
        file.create_virtual_dataset("a", layout)
    assert "part.h5 is missing" in refusal(cpu_job, source, "out.h5")
    cpu_job.environment["HDF5_VDS_PREFIX"] = "${ORIGIN}/parts"
    with h5py.File(convert(cpu_job, source, "out.h5")[0]) as file:
        assert list(file["a"]) == [1, 2, 3]


@pytest.mark.parametrize("suffix", ["h5", "zarr"])
def test_rounding_by_the_other_method_removes_the_bound_that_no_longer_holds(cpu_job, suffix):
    path, bound = cpu_job.folder / "in.h5", "quantization_maximum_absolute_error"
    with h5py.File(path, "w") as file:
        file["a"] = field(900)
    bits = {"quantization", "quantization_nsb", "_QuantizeBitRoundNumberOfSignificantBits"}
    stages = [("--abs-error=0.01", {bound}), ("--keep-bits=9", bits), ("--abs-error=8", {bound})]
    for number, (flag, expected) in enumerate(stages):
        path, summary = convert(cpu_job, path, f"{number}.{suffix}", flag)
        assert ("no longer holds" in summary["stderr"]) == (number > 0)
        if suffix == "zarr":
            assert json.loads((path / "a/zarr.json").read_text())["attributes"].keys() == expected
        else:
            with h5py.File(path) as file:
                assert set(file["a"].attrs) == expected


def test_leaving_out_an_attribute_spares_those_whose_names_start_like_it(cpu_job):
    source = cpu_job.folder / "in.h5"
    with h5py.File(source, "w") as file:
        file.attrs.update({"km": 1, "km/h": 2})
    with h5py.File(convert(cpu_job, source, "out.h5", "--exclude", "@km")[0]) as file:
        assert dict(file.attrs) == {"km/h": 2}
    store, _ = convert(cpu_job, source, "out.zarr", "--exclude", "@km")
    assert json.loads((store / "zarr.json").read_text())["attributes"] == {"km/h": 2}


def test_chunks_stay_in_place_where_only_a_later_axis_is_unlimited(cpu_job):
    source = cpu_job.folder / "in.h5"
    numbers = np.arange(1, 13).reshape(3, 4)
    with h5py.File(source, "w", libver="latest") as file:
        for name, data in {"small": numbers, "texts": numbers.astype("S2")}.items():
            file.create_dataset(name, data=data, chunks=(1, 1), maxshape=(3, None))
    assert_same(source, convert(cpu_job, source, "out.h5")[0])


def test_steps_are_kept_when_their_time_has_been_renamed(cpu_job):
    cpu_job.add("u", generate="turbulence", shape=[2, 12, 10], steps=3)
    cpu_job.run(1)
    with h5py.File(cpu_job.output, "r+") as file:
        file.move("time", "t")
        expected = file["u"][()]
    with h5py.File(convert(cpu_job, cpu_job.output, "again.h5")[0]) as file:
        assert len(file["t"]) == len(expected) > 0
        np.testing.assert_array_equal(file["u"][()], expected)


def test_rounding_keeps_the_marks_of_complex_numbers(cpu_job):
    source, values = cpu_job.folder / "in.h5", field(2000, "c8")
    values[::7] = -999.9
    with h5py.File(source, "w") as file:
        file.create_dataset("z", data=values).attrs["missing_value"] = np.complex64(-999.9)
    with h5py.File(convert(cpu_job, source, "out.h5", "--keep-bits", "4")[0]) as file:
        assert (file["z"][::7] == values[::7]).all()
        assert (file["z"][1::7] != values[1::7]).any()


def test_the_second_name_of_what_is_left_out_is_listed(cpu_job):
    source = cpu_job.folder / "in.h5"
    with h5py.File(source, "w") as file:
        file["b"] = file.create_dataset("a", data=np.zeros(100, "S8"), compression="lzf")
    assert convert(cpu_job, source, "out.h5", "--skip-unsupported")[1]["left_out"] == ["a", "b"]
