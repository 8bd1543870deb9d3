"""`gpuwrite tune`: what it predicts is what a job then gets."""

import json

import numpy as np
import pytest

from reference import noise


def tune(job, ranks=None):
    job.save()
    result = job.start(["tune", "--json", job.config], ranks)
    assert result.returncode == 0, result.stderr
    return json.loads(result.stdout)


def roundings(dataset, predictor=False):
    trials = [trial for trial in dataset["trials"] if trial["effort"] == "normal"]
    return [t["rounding"] for t in trials if (t["codec"], t["predictor"]) == ("deflate", predictor)]


def errors(dataset):
    return [found["abs_error"] for found in roundings(dataset) if found and "abs_error" in found]


def test_each_pasted_line_gives_the_ratio_and_error_that_were_predicted(job):
    job.tables["compression"] = {"keep_bits": 9}
    masked = np.where(np.arange(70) < 35, -1, noise((50, 70), "f8"))
    job.add("field", generate="turbulence", shape=[40, 90], chunks=[32, 64])
    job.add("masked", np.asfortranarray(masked), chunks=[32, 32], fill_value=-1)
    job.add("integers", np.arange(3000, dtype="i2"))
    job.add("shared", noise((30, 50), "f4"), compression={"rel_error": 0.003, "predictor": True})
    job.add("scalar", np.array(1.5))
    tried = tune(job, 2)["datasets"]
    assert not job.output.exists()
    assert [dataset["name"] for dataset in tried] == ["field", "masked", "integers", "shared"]
    assert roundings(tried[2]) == [None]
    for dataset, own in zip(
        tried, [{"keep_bits": 9}, {"keep_bits": 9}, None, {"rel_error": 0.003}], strict=True
    ):
        configured = [(t["rounding"], t["predictor"]) for t in dataset["trials"] if t["configured"]]
        assert configured == [(own, dataset["name"] == "shared")]
        assert {"deflate", "none"} <= {trial["codec"] for trial in dataset["trials"]}
        assert roundings(dataset, predictor=True) == roundings(dataset)
        assert [trial["rounding"] for trial in dataset["trials"] if trial["effort"] == "high"] == [own, own]

    trials = []
    sources = [{key: source[key] for key in source.keys() - {"compression"}} for source in job.datasets[:4]]
    job.datasets = []
    for source, dataset in zip(sources, tried, strict=True):
        for trial in dataset["trials"]:
            job.datasets.append({**source, "name": f"d{len(trials)}"})
            trials.append(trial)
    job.save()
    text = job.config.read_text()
    for index, trial in enumerate(trials):
        text = text.replace(f'name = "d{index}"', f'name = "d{index}"\n{trial["config"]}')
    job.config.write_text(text)
    written = json.loads(job.run(1, "--json", save=False).stdout)["datasets"]
    for trial, real in zip(trials, written, strict=True):
        for key in ("codec", "predictor", "rounding", "ratio", "max_error"):
            assert trial[key] == real[key], trial
        assert trial["bytes_per_second"] > 0


def test_precisions_suit_the_type_and_the_spread_of_the_data(cpu_job):
    array = noise((2000,), "f8")
    cpu_job.add("offset", 1e6 + array / 1e3)
    cpu_job.add("half", array.astype("f2"))
    cpu_job.add("infinite", np.append(array * 1e3, np.inf))
    cpu_job.add("complex", array.view("c16") * 1e3)
    cpu_job.add("zeros", np.zeros(9))
    cpu_job.add("masked", np.append(array / 1e2, 1e20), attrs={"missing_value": 1e20})
    offset, half, infinite, complex_, zeros, masked = tune(cpu_job)["datasets"]
    assert errors(masked) == [1e-4, 1e-3, 1e-2]
    assert errors(offset) == [1e-5, 1e-4, 1e-3]
    assert roundings(half) == [
        None,
        {"keep_bits": 7},
        {"keep_bits": 4},
        *({"abs_error": e} for e in (0.01, 0.1, 1)),
    ]
    for dataset in (infinite, complex_):
        assert errors(dataset) in ([1, 10, 100], [10, 100, 1000])
    assert (errors(zeros), zeros["trials"][0]["ratio"]) == ([], None)


def test_the_sample_is_bounded_and_spread_over_the_dataset(cpu_job):
    # A sample of the first half alone would give a ratio of hundreds, and one of the second half a ratio of
    # 1.
    array = noise((1 << 24,), "u4")
    array[: array.size // 2] = 1
    cpu_job.add("x", array)
    cpu_job.add("vast", generate="turbulence", shape=[1 << 12] * 3, dtype="u1", steps=100)
    x, vast = tune(cpu_job)["datasets"]
    assert x["sample_bytes"] == vast["sample_bytes"] == 16 << 20
    assert x["trials"][0]["ratio"] == pytest.approx(2, rel=0.02)


def test_of_thousands_of_datasets_the_largest_are_tried_at_any_rank_count(cpu_job):
    for index in range(3000):
        cpu_job.add(f"d{index}", generate="turbulence", shape=[900 if index == 2345 else 200])
    alone, together = tune(cpu_job), tune(cpu_job, 3)
    names = [dataset["name"] for dataset in alone["datasets"]]
    assert "d2345" in names
    assert (len(names), alone["datasets_left_out"]) == (64, 3000 - 64)
    ratios = [[[t["ratio"] for t in d["trials"]] for d in found["datasets"]] for found in (alone, together)]
    assert ratios[0] == ratios[1]


def test_the_text_has_each_line_once_and_an_existing_output_is_left_alone(cpu_job):
    cpu_job.add("x", noise((500,), "f4"))
    cpu_job.output.write_text("precious")
    [dataset] = tune(cpu_job)["datasets"]
    lines = cpu_job.start(["tune", cpu_job.config], 2).stdout.splitlines()
    for trial in dataset["trials"]:
        [line] = [line for line in lines if line.endswith(trial["config"])]
        assert f" {trial['ratio']:.2f} " in line
        assert line.startswith("*") == trial["configured"]
    assert cpu_job.output.read_text() == "precious"


def test_a_missing_input_is_one_message(cpu_job):
    cpu_job.add("x", input="absent.npy")
    cpu_job.save()
    result = cpu_job.start(["tune", cpu_job.config], 2, shell='"$@"; echo "status $?"')
    assert result.stdout == "status 1\n" * 2
    [line] = result.stderr.splitlines()
    assert "absent.npy" in line
