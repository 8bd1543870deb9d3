"""GPUWRITE_CONFIG under programs that asked for no compression."""

import sys
import textwrap

import h5py
import netCDF4
import numpy as np
import pytest

from launching import BIN

PREDICTOR = 47873
FIELD = (280 + np.sin(0.01 * np.arange(64 * 80))).astype("f4").reshape(64, 80)
START = """
import numpy as np
field = np.load("field.npy")

def refused(words, call):
    try:
        call()
    except Exception as error:
        assert words in str(error), error
    else:
        raise AssertionError("no error: " + words)
"""


def python(place, config, code, **variables):
    np.save(place.folder / "field.npy", FIELD)
    (place.folder / "c.toml").write_text(textwrap.dedent(config))
    code = START + textwrap.dedent(code)
    return place.run(sys.executable, "-c", code, GPUWRITE_CONFIG="c.toml", **variables)


def filters(dataset):
    creation = dataset.id.get_create_plist()
    return [creation.get_filter(index)[0] for index in range(creation.get_nfilters())]


def is_rounded(found, bound, original=FIELD):
    return 0 < np.abs(found[...] - original).max() <= bound


def test_patterns_add_chunks_and_filters(serial_place):
    config = """
        [compression]
        [[dataset]]
        name = "cut/*"
        chunks = [16, 1000]
        [[dataset]]
        name = "*_smooth"
        compression = { predictor = true }
        [[dataset]]
        file = "restart_*.h5"
        exempt = true
        [[dataset]]
        name = "fast"
        compression = { codec = "zstd" }
    """
    code = """
        import h5py
        with h5py.File("restart_1.h5", "w") as file:
            file.create_dataset("plain", data=field)
        with h5py.File("out.h5", "w") as file:
            file.create_dataset("plain", data=field)
            file.create_dataset("whole", data=field.astype("i2"))
            file.create_group("cut").create_dataset("rows", data=field)
            file.create_dataset("cut/flat", data=field.ravel())
            file.create_dataset("growing", data=field, chunks=(32, 80), maxshape=(None, 80), fletcher32=True)
            file.create_dataset("level", data=field, compression=9)
            file.create_dataset("g/u_smooth", data=field, compression=1, shuffle=True)
            file.create_dataset("scalar", data=1.5)
            file.create_dataset("tiny", data=field[:2])
            file.create_dataset("empty", (0, 5000), "f4")
            file.create_dataset("null", data=h5py.Empty("f4"))
            file.create_dataset("texts", data=["a"] * 2000, dtype=h5py.string_dtype())
            file.create_dataset("links", (2000,), h5py.ref_dtype)
            file.create_dataset("outside", data=field, external="raw.bin")
            file.create_dataset("lzf", data=field, compression="lzf")
            compact = h5py.h5p.create(h5py.h5p.DATASET_CREATE)
            compact.set_layout(h5py.h5d.COMPACT)
            file.create_dataset("compact", data=field, dcpl=compact)
            view = h5py.VirtualLayout(field.shape, "f4")
            view[:] = h5py.VirtualSource(file["plain"])
            file.create_virtual_dataset("virtual", view)
            refused("cannot write zstd", lambda: file.create_dataset("fast", data=field))
            raw = file.create_dataset("raw", field.shape, "f4", chunks=field.shape)
            refused("exempt = true", lambda: raw.id.write_direct_chunk((0, 0), field.tobytes()))
        with h5py.File("out.h5") as file:
            assert np.array_equal(file["g/u_smooth"], field)
    """
    run = python(serial_place, config, code)
    with h5py.File(serial_place.folder / "out.h5") as file:
        compressed = ["plain", "whole", "cut/rows", "cut/flat", "level"]
        expected = {key: [2, 1] for key in compressed} | {"growing": [2, 1, 3], "g/u_smooth": [PREDICTOR]}
        assert {name: filters(file[name]) for name in expected} == expected
        assert all(run.took_all("out.h5", f"/{name}") for name in expected)
        assert [file[name].chunks for name in ("cut/rows", "growing")] == [(16, 80), (32, 80)]
        assert file["level"].compression_opts == 9
        for name in ["scalar", "tiny", "empty", "null", "texts", "links", "outside", "compact", "virtual"]:
            assert file[name].chunks is None, name
        assert filters(file["lzf"]) == [32000]
        for name in ["plain", "cut/rows", "growing", "level", "lzf", "compact", "virtual"]:
            assert np.array_equal(file[name], FIELD), name
    with h5py.File(serial_place.folder / "restart_1.h5") as file:
        assert file["plain"].chunks is None


def test_a_pattern_spares_what_a_file_wide_bound_does(serial_place):
    config = """
        dataset = [
            { name = "*", compression = { abs_error = 0.1 } },
            { name = "lat", compression = { keep_bits = 10 } },
            { name = "share*", file = "*.h5", compression = { rel_error = 0.01 } },
            { name = "smooth", compression = { abs_error = 0.1, predictor = true } },
            { name = "count", compression = { keep_bits = 10 } },
        ]
    """
    code = """
        import h5py
        def add(name, values=field, **attributes):
            dataset = file.create_dataset(name, values.shape, values.dtype)
            dataset.attrs.update(attributes)
            dataset[...] = values
            return dataset
        with h5py.File("out.h5", "w") as file:
            add("u", coordinates="east", missing_value=field[3, 3])
            for name in "east", "lon", "lat", "share":
                add(name)
            add("smooth")
            assert 0 < abs(file["smooth"][...] - field).max() <= 0.1
            add("packed", scale_factor=2.0)
            add("north", units=np.bytes_("degrees_north"))
            add("vector", field.ravel())
            add("whole", field.astype("i4"))
            add("copied", quantization_maximum_absolute_error=0.07)
            add("share_copied", quantization_maximum_error_of_range=0.01)
            scale = file.create_dataset("scale", field.shape, "f4")
            scale.make_scale()
            scale[...] = field
            refused("always stored exactly", lambda: add("count", field.astype("i4")))
            late = add("late")
            late.attrs["units"] = "K"
            refused("comes too late", lambda: late.attrs.create("missing_value", -999.9))
            add("named_late")
            refused("comes too late", lambda: file["u"].attrs.create("bounds", "named_late"))
        with h5py.File("out.h5", "a") as file:
            for name in "share_copied", "copied", "share", "east":
                file[name][:10] = field[:10]
    """
    python(serial_place, config, code)
    with h5py.File(serial_place.folder / "out.h5") as file:
        assert is_rounded(file["u"], 0.1) and file["u"][3, 3] == FIELD[3, 3]
        assert file["u"].attrs["quantization_maximum_absolute_error"] == 0.1
        assert is_rounded(file["lat"], 281 / 2**11) and file["lat"].attrs["quantization_nsb"] == 10
        assert is_rounded(file["share"], 0.02)
        assert 0.19 < file["smooth"].attrs["quantization_step"] < 0.2
        for name in ["east", "lon", "packed", "north", "vector", "scale", "copied", "share_copied"]:
            assert np.array_equal(file[name][...].ravel(), FIELD.ravel()), name
        assert np.array_equal(file["whole"], FIELD.astype("i4"))
        assert not file["east"].attrs


def test_a_bound_changes_no_values_of_an_earlier_job(serial_place):
    with h5py.File(serial_place.folder / "out.h5", "w") as file:
        file.create_dataset("old", data=FIELD, compression=1, chunks=FIELD.shape)
        for name in "unwritten", "east":
            file.create_dataset(name, FIELD.shape, "f4", compression=1)
        file["old"].attrs["coordinates"] = "east"
    code = """
        import h5py
        with h5py.File("out.h5", "a") as file:
            refused("exists", lambda: file.create_dataset("old", data=field))
            file["old"][:32] = field[:32]
            file["unwritten"][...] = file["east"][...] = field
    """
    run = python(serial_place, "compression.keep_bits = 10", code)
    assert '"/old": is not rounded, because it is stored with exact values already' in run.log
    with h5py.File(serial_place.folder / "out.h5") as file:
        assert np.array_equal(file["old"], FIELD) and np.array_equal(file["east"], FIELD)
        assert is_rounded(file["unwritten"], 281 / 2**11)


def test_netcdf_continues_a_rounded_file(serial_place):
    code = """
        import netCDF4
        with netCDF4.Dataset("out.nc", "w") as file:
            for name, length in ("time", None), ("y", 64), ("x", 80):
                file.createDimension(name, length)
            file.createVariable("time", "f8", ["time"])
            file.createVariable("height", "f4", ["y", "x"])
            file.createVariable("T", "f4", ["time", "y", "x"]).coordinates = "height"
            file.createVariable("S", "f4", ["time", "y", "x"]).missing_value = field[3, 3]
            file.createVariable("unfilled", "f4", ["y", "x"], fill_value=False)
            file["height"][:] = file["T"][0] = file["S"][0] = field
            file["unfilled"][:] = np.ma.masked_equal(field, field[3, 3])
            file["time"][0] = 0.1
        with netCDF4.Dataset("out.nc", "a") as file:
            file["T"][1] = file["S"][1] = field
    """
    run = python(serial_place, "compression.keep_bits = 10", code)
    assert run.taken["out.nc", "/T"] == run.taken["out.nc", "/S"] == 2
    with netCDF4.Dataset(serial_place.folder / "out.nc", "a") as file:
        file["T"][2] = file["S"][2] = FIELD
    with netCDF4.Dataset(serial_place.folder / "out.nc") as file:
        assert list(file.variables) == ["time", "height", "T", "S", "unfilled"]
        assert all(is_rounded(file["T"][step], 281 / 2**11) for step in range(3))
        assert file["T"].quantization() == (10, "BitRound") and file["T"].filters()["zlib"]
        assert is_rounded(file["S"][1], 281 / 2**11) and file["S"][:, 3, 3].mask.all()
        assert is_rounded(file["unfilled"][:], 281 / 2**11) and file["unfilled"][:].mask[3, 3]
        assert np.array_equal(file["height"][:], FIELD) and file["time"][0] == 0.1
    assert "keep_bits = 10" in serial_place.run(BIN / "gpuwrite", "info", "out.nc", preload=None).output


def test_a_bad_config_fails_creations_and_writes(serial_place):
    with h5py.File(serial_place.folder / "out.h5", "w") as file:
        file["old"] = FIELD
    code = """
        import h5py
        with h5py.File("out.h5", "a") as file:
            refused("did you mean `keep_bits`", lambda: file.create_dataset("new", data=field))
            refused("did you mean `keep_bits`", lambda: file["old"].write_direct(2 * field))
            assert np.array_equal(file["old"], field)
    """
    python(serial_place, "compression.keepbits = 10", code, GPUWRITE_LOG="")


@pytest.fixture(scope="session")
def solver(hdf5):
    return hdf5.program("uncompressed.c")


def test_independent_writes_can_be_declared_collective(place, solver):
    config = "dataset = [{ name = '*', collective = true, compression.abs_error = 0.01 }]"
    (place.folder / "c.toml").write_text(config)
    place.run(solver, "plain.h5", "independent", ranks=2, preload=None)
    run = place.run(solver, "out.h5", "independent", ranks=2, GPUWRITE_CONFIG="c.toml")
    assert run.took_all("out.h5", "/field")
    with h5py.File(place.folder / "out.h5") as file, h5py.File(place.folder / "plain.h5") as plain:
        assert filters(file["field"]) == [2, 1] and is_rounded(file["field"], 0.01, plain["field"][...])
        assert (file["field"][::50, 7] == np.float32(-999.9)).all()
        assert file["field"].attrs["quantization_maximum_absolute_error"] == 0.01
        assert file["note"][0] == plain["note"][0]


@pytest.mark.parametrize(
    "key, arguments, words",
    [("", [], "set `collective = true`"), ("collective = true", ["int"], "because it converts")],
)
def test_an_independent_write_names_the_entry_and_the_fixes(cpu_place, solver, key, arguments, words):
    (cpu_place.folder / "c.toml").write_text(f"[[dataset]]\nname = 'f*'\n{key}")
    how = {"ranks": 2, "GPUWRITE_CONFIG": "c.toml", "GPUWRITE_LOG": ""}
    run = cpu_place.run(solver, "out.h5", "independent", *arguments, **how)
    assert run.output.count("not written") == 2
    assert '[[dataset]] "f*" of c.toml' in run.log and words in run.log


def test_a_config_that_one_rank_lacks_fails_on_all(cpu_place, solver):
    (cpu_place.folder / "0.toml").write_text("[compression]")
    line = f"GPUWRITE_CONFIG=${{OMPI_COMM_WORLD_RANK:-$PMI_RANK}}.toml exec {solver} out.h5 collective"
    run = cpu_place.run("sh", "-c", line, ranks=2)
    assert run.output.count("not created") == 2 and "cannot read the config" in run.log
