"""`rel_error` and `predictor` in jobs and conversions. h5py reads the files through the plugin."""

import json
from fractions import Fraction

import h5py
import numpy as np
import pytest
from conversions import convert, refusal

from launching import BIN
from reference import check_figures, described, parts

SHARE = 0.003
RELATIVE = "quantization_maximum_error_of_range"
ABSOLUTE = "quantization_maximum_absolute_error"
PREDICTOR = 47873
NETCDF_DEFAULT_FILL = 9.969209968386869e36


@pytest.fixture(scope="module", autouse=True)
def plugin():
    folder = (BIN.parent / "plugin").resolve()
    assert (folder / "libh5gpuwrite.so").exists(), "these tests need `make plugin`"
    h5py.h5pl.prepend(bytes(folder))


def wave(shape, dtype="f4", scale=1.0):
    axes = np.ogrid[tuple(slice(length) for length in shape)]
    values = sum(np.sin(axis / (7.0 + index)) * (1 + axis / 30) for index, axis in enumerate(axes))
    return (scale * values).astype(dtype)


def contents(path):
    """Returns the values of each dataset, and the names of the predicted ones."""
    with h5py.File(path) as file:
        predicted = {name for name in file if file[name].id.get_create_plist().get_filter_by_id(PREDICTOR)}
        return {name: file[name][()] for name in file}, predicted


def share_used(before, after, counts=np.isfinite):
    """Returns the largest error as an exact share of the bound. What does not count must be unchanged."""
    old, new = parts(before), parts(after)
    counted = counts(old)
    assert old[~counted].tobytes() == new[~counted].tobytes()
    old, new = old[counted].astype("f8"), new[counted].astype("f8")
    error = Fraction(abs(old - new).max(initial=0))
    return error and error / (Fraction(SHARE) * (Fraction(old.max()) - Fraction(old.min())))


def assert_same(found, expected):
    assert found.keys() == expected.keys()
    for name, values in expected.items():
        assert found[name].tobytes() == values.tobytes(), name


@pytest.mark.parametrize("predictor", [False, True])
def test_the_bound_holds_for_every_kind_of_field(job, predictor):
    field = wave((30, 40))
    land = field > 1
    usual = {
        "single": field,
        "double": wave((30, 40), "f8") + 1e6,
        "half": wave((30, 40), "f2"),
        "complex": (field + 5j * field[::-1]).astype("c8"),
        "holes": np.where(land, np.float32("nan"), np.where(field < -2, -np.float32("inf"), field)),
    }
    extreme = {
        "huge": wave((30, 40), "f8") * 4e307,
        "huge single": field * np.float32(7e37),
        "tiny": wave((30, 40), "f8", 1e-320),
        "tiny single": wave((30, 40), "f4", 1e-41),
        "narrow": np.where(land, 1.0, np.nextafter(1.0, 2)),
    }
    exact = {
        "constant": np.full((30, 40), 0.1, "f4"),
        "only nan": np.full((30, 40), np.nan),
        "integers": (field * 1000).astype("i4"),
        "lat": np.linspace(-1, 1, 300) ** 3,
    }
    masked = {
        "filled": {"fill_value": 1e20},
        "missing": {"attrs": {"missing_value": 1e20}},
        "flagged": {"attrs": {"flag_values": [1e20]}},
        "invalid": {"attrs": {"valid_max": 50.0}},
    }
    job.tables["compression"] = {"rel_error": SHARE, "predictor": predictor}
    for name, array in {**usual, **extreme, **exact}.items():
        job.add(name, array, chunks=[16, 32][: array.ndim])
    for name, keys in masked.items():
        job.add(name, np.where(land, 1e20, field.astype("f8")), chunks=[16, 32], **keys)
    # netCDF takes this value for missing though no attribute names it, and xarray's fill value is NaN.
    unnamed = {"unnamed": {}, "unnamed beside nan": {"fill_value": np.nan}}
    for name, keys in unnamed.items():
        job.add(name, np.where(land, np.float32(NETCDF_DEFAULT_FILL), field), chunks=[16, 32], **keys)
    summary = {dataset["name"]: dataset for dataset in json.loads(job.run(3, "--json").stdout)["datasets"]}

    found, predicted = contents(job.output)
    assert predicted == (found.keys() if predictor else set())
    for name, array in usual.items():
        assert 0.45 < share_used(array, found[name]) <= 1, name
    for name, array in extreme.items():
        assert share_used(array, found[name]) <= 1, name
    for name, array in exact.items():
        assert found[name].tobytes() == array.tobytes(), name
    for name in masked | unnamed:
        assert 0.45 < share_used(job.expected[name], found[name], lambda values: values < 1e20) <= 1, name
    single = summary["single"]
    assert (single["codec"], single["predictor"]) == ("deflate", predictor)
    assert single["rounding"] == {"rel_error": SHARE}
    assert single["max_error"] == abs(field - found["single"]).max()
    check_figures(described(job.output)["single"]["statistics"]["all"], found["single"])
    with h5py.File(job.output) as file:
        assert dict(file["single"].attrs) == {RELATIVE: SHARE}
        assert RELATIVE not in {**file["lat"].attrs, **file["integers"].attrs}


def test_values_depend_on_no_device_ranks_memory_chunks_or_tool(job):
    field = wave((24, 90, 100))
    job.tables["compression"] = {"rel_error": SHARE, "predictor": True}
    job.tables["output"]["mode"] = "overwrite"
    job.add("predicted", field)
    job.add("plain", field, compression={"predictor": False})
    job.add("small", field[0])
    run, job.tables["run"] = job.tables["run"], {"device": "cpu"}
    job.run(None)
    expected, predicted = contents(job.output)
    assert predicted == {"predicted", "small"}
    assert 0.9 < share_used(field, expected["predicted"]) <= 1

    # The plain dataset's one chunk is written in sub-chunks.
    job.tables["run"] = {**run, "memory": "1 MiB"}
    job.datasets[0]["chunks"] = [5, 30, 40]
    job.datasets[1]["chunks"] = list(field.shape)
    job.run(3)
    assert_same(contents(job.output)[0], expected)

    source = job.folder / "in.h5"
    with h5py.File(source, "w") as file:
        file.create_dataset("predicted", data=field, chunks=(1, 90, 100))
        file["small"] = field[0]
    flags = ["--rel-error", SHARE, "--predictor", "--memory", "1MiB"]
    converted, _ = convert(job, source, "converted.h5", *flags, ranks=2)
    assert_same(contents(converted)[0], {name: expected[name] for name in predicted})


def test_steps_have_their_own_ranges_in_jobs_and_conversions(cpu_job):
    job = cpu_job
    job.add("u", generate="turbulence", shape=[20, 30], steps=3)
    job.run(None)
    exact = job.output.rename(job.folder / "exact.h5")
    with h5py.File(exact) as file:
        before = file["u"][()]

    job.tables["compression"] = {"rel_error": SHARE, "predictor": True}
    job.datasets[0]["steps"] = 1
    job.run(2)
    # A dataset keeps its predictor as it keeps its codec, but another bound is refused.
    job.tables["compression"]["predictor"] = False
    job.datasets[0]["steps"] = 3
    job.run(2, "--continue")
    found, predicted = contents(job.output)
    assert predicted == {"u"}
    assert all(0.9 < share_used(old, new) <= 1 for old, new in zip(before, found["u"], strict=True))
    job.tables["compression"]["rel_error"] = 0.01
    job.tables["output"]["mode"] = "append"
    assert "rel_error = 0.003, not rel_error = 0.01" in job.fail(2)

    flags = ["--rel-error", SHARE, "--predictor"]
    assert_same(contents(convert(job, exact, "same.h5", *flags, ranks=2)[0])[0], found)
    with h5py.File(exact, "r+") as file:
        file["u"][1] = before[1] = before[1] / 1000
    after = contents(convert(job, exact, "scaled.h5", *flags)[0])[0]["u"]
    assert all(0.9 < share_used(old, new) <= 1 for old, new in zip(before, after, strict=True))


def test_the_zeros_that_a_sparse_input_does_not_store_count_towards_its_range(job):
    source = job.folder / "in.h5"
    field = np.zeros((90, 90), "f4")
    field[:30, :30] = 100 + wave((30, 30))
    with h5py.File(source, "w") as file:
        file["dense"] = field
        file.create_dataset("sparse", field.shape, "f4", chunks=(30, 30))[:30, :30] = field[:30, :30]
    found, _ = contents(convert(job, source, "out.h5", "--rel-error", SHARE, "--predictor", ranks=2)[0])
    assert found["sparse"].tobytes() == found["dense"].tobytes() != field.tobytes()


def test_converting_to_and_from_the_predictor_changes_no_value(cpu_job):
    job = cpu_job
    field = wave((40, 50))
    job.tables["compression"] = {"predictor": True}
    bounds = {"absolute": {"abs_error": 0.01}, "relative": {"rel_error": SHARE}, "bits": {"keep_bits": 9}}
    for name, bound in bounds.items():
        job.add(name, field, compression=bound)
    job.add("few", field[0, :9], compression={"abs_error": 0.01})
    job.add("integers", np.arange(900))
    job.add("other", field, compression={"codec": "none"})
    assert "predicted, abs_error = 0.01" in job.run(None).stdout
    expected, predicted = contents(job.output)
    assert predicted == {*bounds, "few", "integers"}

    plain, _ = convert(job, job.output, "plain.h5")
    found, predicted = contents(plain)
    assert not predicted
    assert_same(found, expected)
    store, _ = convert(job, plain, "predicted.zarr", "--predictor")
    found, predicted = contents(convert(job, store, "again.h5", "--predictor")[0])
    assert predicted >= bounds.keys()
    assert_same(found, expected)
    with h5py.File(job.output) as first, h5py.File(plain) as second:
        assert all(dict(first[name].attrs) == dict(second[name].attrs) for name in bounds)


@pytest.mark.parametrize("first", [[], ["--predictor"]])
def test_rounding_again_keeps_the_recorded_bound_true_for_the_original_values(cpu_job, first):
    field = wave((40, 50), "f8")
    source = cpu_job.folder / "in.h5"
    with h5py.File(source, "w") as file:
        file["x"] = field
    second = [] if first else ["--predictor"]
    absolute = convert(cpu_job, source, "absolute.h5", "--abs-error=0.01", *first)[0]
    relative = convert(cpu_job, source, "relative.h5", "--rel-error=0.001", *first)[0]
    cases = [
        (absolute, "--abs-error=0.01", ABSOLUTE, 0.01),
        (absolute, "--abs-error=0.011", ABSOLUTE, 0.01),
        (absolute, "--abs-error=0.0625", ABSOLUTE, 0.0625),
        (absolute, "--rel-error=0.01", ABSOLUTE, 0.01),
        (relative, "--rel-error=0.001", RELATIVE, 0.001),
        (relative, "--rel-error=0.01", RELATIVE, 0.01),
        (relative, "--abs-error=0.1", RELATIVE, 0.001),
    ]
    for path, flag, attribute, bound in cases:
        target, summary = convert(cpu_job, path, "out.h5", "--overwrite", flag, *second)
        is_unchanged = contents(target)[0]["x"].tobytes() == contents(path)[0]["x"].tobytes()
        assert is_unchanged == (summary["not_rounded"] == {"x": "rounded already"}), flag
        with h5py.File(target) as file:
            assert {name: file["x"].attrs[name] for name in {ABSOLUTE, RELATIVE} & {*file["x"].attrs}} == {
                attribute: bound
            }
            error = abs(file["x"][()] - field).max() / (np.ptp(field) if attribute == RELATIVE else 1)
        assert 0.4 * bound < error <= bound, flag


@pytest.mark.parametrize(
    ("dtype", "compression", "words"),
    [
        ("f4", {"rel_error": 1.0}, "must be above 0 and below 1"),
        ("f4", {"rel_error": "0.1"}, "a number without quotes"),
        ("f4", {"rel_error": 0.1, "abs_error": 0.1}, "`abs_error` or `rel_error`, not both"),
        ("i4", {"rel_error": 0.1}, "int32 is always stored exactly"),
        ("f4", {"predictor": True, "codec": "zstd"}, 'only with codec "deflate", not "zstd"'),
        ("f4", {"predictor": 3}, "true or false"),
    ],
)
def test_a_bad_setting_is_one_clear_message(cpu_job, dtype, compression, words):
    cpu_job.add("x", np.zeros(9, dtype), compression=compression)
    assert words in cpu_job.fail(1)


def test_convert_refuses_the_predictor_with_another_codec(cpu_job):
    source = cpu_job.folder / "in.h5"
    h5py.File(source, "w").close()
    assert 'only with codec "deflate"' in refusal(cpu_job, source, "out.h5", "--predictor", "--codec=lz4")
