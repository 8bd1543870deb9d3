"""Batches, rounding and statistics through the C API."""

import json

import h5py
import numpy as np
import pytest

from calls import CODEC_NONE, PARTICLES, STEPS, Calls
from predicted import check_relative_error, predicted_arrays
from reference import TYPES, abs_error, check_chunks, check_figures, described, info, keep_bits, noise


def check_values(site, expected):
    with h5py.File(site.output) as file:
        for name, array in expected.items():
            assert (file[name].shape, file[name][()].tobytes()) == (array.shape, array.tobytes()), name


@pytest.mark.parametrize("ranks", [1, 3, 4])
def test_hundreds_of_mixed_datasets_in_one_batch(site, ranks):
    random, calls, blocks, expected = np.random.default_rng(ranks), Calls(site, ranks), [], {}
    for index in range(260):
        name, shape = f"d{index}", random.integers(1, 14, index % 4).tolist()
        array = expected[name] = noise(shape, TYPES[index % len(TYPES)], index)
        options = {"codec": CODEC_NONE * (index % 9 == 0), "chunks": [5] * len(shape) * (index % 5 == 1)}
        if array.dtype.kind in "fc" and index % 3 == 0:
            options["keep_bits"], expected[name] = 4, keep_bits(array, 4)
        if array.dtype.kind in "fc" and index % 3 == 1:
            options["abs_error"], expected[name] = 0.7, abs_error(array, 0.7)
        calls.define(name, array.dtype, shape, **options)
        if shape:
            cut = int(random.integers(shape[0] + 1))
            blocks += [
                (index, name, array[:cut]),
                (index // 2, name, array[cut:], cut, *[0] * (len(shape) - 1)),
            ]
        else:
            blocks.append((index // 4, name, array))
    calls.write([blocks[index] for index in random.permutation(len(blocks))], is_async=ranks == 3)
    calls.run()
    check_values(site, expected)
    found = described(site.output)
    for name, array in expected.items():
        if array.dtype.kind != "c":
            check_figures(found[name]["statistics"]["all"], array)


def test_rounding_that_cannot_hold_is_refused_and_the_file_goes_on(cpu_site):
    cases = [
        ("i4", {"keep_bits": 5}, "int32 is always stored exactly"),
        ("f4", {"keep_bits": 53}, "from 1 to 52"),
        ("f4", {"keep_bits": -1}, "keep_bits"),
        ("f4", {"keep_bits": 2**32 + 5}, "keep_bits"),
        ("f4", {"abs_error": -1}, "above 0"),
        ("f4", {"abs_error": np.nan}, "finite"),
        ("f4", {"abs_error": 1, "keep_bits": 5}, "not both"),
        ("f4", {"rel_error": 0.01, "keep_bits": 5}, "not both"),
        ("f4", {"rel_error": 0.01, "abs_error": 1}, "not both"),
        ("f4", {"rel_error": -1}, "rel_error"),
        ("f4", {"rel_error": np.nan}, "rel_error"),
        ("f4", {"predictor": True, "codec": CODEC_NONE}, "deflate"),
    ]
    calls = Calls(cpu_site, 2)
    for index, (dtype, options, _) in enumerate(cases):
        calls.define(f"bad{index}", dtype, [3], **options)
    calls.define("good", "f4", [3])
    for line, (*_, words) in zip(calls.attempt(), cases, strict=True):
        assert line.startswith("1 ")
        assert words in line
    assert list(described(cpu_site.output)) == ["good"]


def test_a_relative_bound_is_of_the_range_on_all_ranks_and_a_reader_is_told_of_it(site):
    field = (
        np.sin(np.indices((12, 20, 30)) / 7).sum(axis=0).astype("f4")
        * np.arange(12, dtype="f4")[:, None, None]
    )
    calls, counts = Calls(site, 3), np.arange(3000, dtype="i4") ** 2
    for name in ["whole", "shared"]:
        calls.define(name, "f4", field.shape, rel_error=1e-3, predictor=True)
    calls.define("plain", "f4", field.shape, rel_error=1e-3)
    calls.define("counts", "i4", counts.shape, predictor=True)
    shares = [(rank, "shared", field[4 * rank : 4 * rank + 4], 4 * rank, 0, 0) for rank in range(3)]
    calls.write([(0, "whole", field), (1, "plain", field), (2, "counts", counts), *shares], is_async=True)
    calls.run()

    whole, shared, stored_counts = predicted_arrays(site, "out.h5", "whole", "shared", "counts")
    check_relative_error(whole, field, 1e-3)
    assert (shared.tobytes(), stored_counts.tobytes()) == (whole.tobytes(), counts.tobytes())
    with h5py.File(site.output) as file:
        check_relative_error(file["plain"][()], field, 1e-3)
    datasets = json.loads(site.run("contents.c", 1, "out.h5"))["datasets"]
    told = {
        name: (view["rounding"], view["rel_error"], view["predictor"]) for name, [view] in datasets.items()
    }
    assert told["shared"] == ([0, 0], 1e-3, 1)
    assert told["plain"] == ([0, 0], 1e-3, 0)
    assert told["counts"] == ([0, 0], 0, 1)


def test_a_config_changes_rounding_and_statistics_without_recompiling(cpu_site):
    (cpu_site.folder / "settings.toml").write_text("""
        output.statistics = false
        compression.keep_bits = 6
        dataset = [
            { name = "near", compression.abs_error = 0.1 },
            { name = "exact", compression.keep_bits = "all" },
        ]
    """)
    cpu_site.variables["GPUWRITE_CONFIG"] = "settings.toml"
    array, calls = noise((99,), "f4"), Calls(cpu_site, 1)
    expected = {"bits": keep_bits(array, 6), "near": abs_error(array, 0.1), "exact": array}
    for name in expected:
        calls.define(name, "f4", [99], keep_bits=2)
    calls.define("integers", "i4", [99])
    calls.write([(0, name, array) for name in [*expected, "integers"]])
    calls.run()
    check_values(cpu_site, {**expected, "integers": array.view("i4")})
    assert not any(dataset["statistics"] for dataset in described(cpu_site.output).values())


@pytest.mark.parametrize("fill", [None, -5])
def test_statistics_follow_holes_and_rewrites_across_jobs(site, fill):
    array = np.full((30, 40), fill or 0, "f4")

    def job(ranks, patches, statistics=True):
        calls = Calls(site, ranks, statistics)
        for name in ("x", "untouched"):
            calls.define(name, "f4", array.shape, chunks=[8, 16], fill=fill)
        for rank, (row, column, patch) in enumerate(patches):
            calls.write([(rank, "x", patch, row, column)])
            array[row:, column:][: len(patch), : patch.shape[1]] = patch
        calls.run()
        check_values(site, {"x": array})
        return described(site.output, "--chunks")

    job(
        3,
        [(3, 5, noise((10, 20), "f4")), (8, 16, np.full((8, 16), np.inf, "f4")), (0, 0, noise((4, 7), "f4"))],
    )
    found = job(2, [(8, 16, np.full((8, 16), fill or 0, "f4")), (27, 30, noise((3, 10), "f4"))])
    check_figures(found["x"]["statistics"]["all"], array, fill)
    check_figures(found["untouched"]["statistics"]["all"], np.full_like(array, fill or 0), fill)
    assert len(check_chunks(found["x"], array, fill)) == 6
    assert job(1, [(0, 0, noise((1, 1), "f4"))], statistics=False)["x"]["statistics"] is None
    assert job(1, [(9, 0, noise((1, 1), "f4"))])["x"]["statistics"]["all"] is None
    check_figures(job(1, [(0, 0, noise((30, 40), "f4"))])["x"]["statistics"]["all"], array, fill)


def test_particles_are_rounded_and_summed_up_step_by_step(site):
    steps = []

    def job(ranks, counts, resume=None, statistics=True):
        calls = Calls(site, ranks, statistics)
        calls.define("p", "f4", [0, 3], PARTICLES, chunks=[16, 3], keep_bits=5)
        if resume is not None:
            calls.resume(resume)
            del steps[resume:]
        for count in counts:
            rows = noise((count, 3), "f4", count) * (len(steps) + 1)
            with calls.step(len(steps)):
                calls.write([(rank, "p", part) for rank, part in enumerate(np.array_split(rows, ranks))])
            steps.append(keep_bits(rows, 5))
        calls.run()
        check_values(site, {"p": np.concatenate(steps)})
        listed = described(site.output, "--chunks")["p"]
        for found, rows in zip(listed["statistics"]["steps"], steps, strict=True):
            if found:
                check_figures(found, rows)
        return listed, [found is not None for found in listed["statistics"]["steps"]]

    job(3, [5, 0, 40, 3, 2])
    listed, known = job(2, [7, 23])
    assert known == [True] * 7
    check_figures(listed["statistics"]["all"], np.concatenate(steps))
    assert len(check_chunks(listed, np.concatenate(steps))) == 5

    listed, known = job(1, [], resume=3)
    assert known == [True] * 3
    check_chunks(listed, np.concatenate(steps))
    assert [chunk["bound"] for chunk in listed["statistics"]["chunks"]] == [False, False, True]

    job(1, [1], statistics=False)
    listed, known = job(2, [30])
    assert known == [True, True, True, False, True]
    assert listed["statistics"]["all"] is listed["statistics"]["chunks"] is None


def test_info_names_the_step_at_which_a_long_run_blew_up(cpu_site):
    calls, steps = Calls(cpu_site, 1), 1000
    fields = {
        "late": noise((steps, 6), "f4"),
        "early": noise((steps, 6), "f4"),
        "calm": noise((steps,), "f8"),
    }
    fields["late"][700:, 2], fields["early"][637, 5] = np.nan, -np.inf
    for name, array in fields.items():
        calls.define(name, array.dtype, array.shape[1:], STEPS)
    fields["late"][5] = 0
    for step in range(steps):
        with calls.step(2 * step):
            calls.write([(0, name, array[step]) for name, array in fields.items() if array[step].any()])
    calls.run()
    found = described(cpu_site.output)
    assert [found[name]["statistics"]["first_nonfinite_step"] for name in fields] == [700, 637, None]
    for name, array in fields.items():
        check_figures(found[name]["statistics"]["all"], array)
        for figures, values in zip(found[name]["statistics"]["steps"], array, strict=True):
            check_figures(figures, values)
    lines = [" ".join(line.split()) for line in info(cpu_site.output).splitlines()]
    assert len(lines) < 50
    assert [line for line in lines if line.startswith("warning")] == [
        "warning early first has NaN or infinity at step 637 (time 1274)",
        "warning late first has NaN or infinity at step 700 (time 1400)",
    ]
    assert any(line.startswith("step 637 -inf ") for line in lines)
