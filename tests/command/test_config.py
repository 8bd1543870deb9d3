"""Configs as people write and save them."""

import json
import os
import subprocess
import unicodedata

import h5py
import numpy as np
import pytest

CLEAN = """\
[output]
path = "out.h5"

[run]
device = "cpu"
memory = "2 GiB"

[compression]
codec = "deflate"

[[dataset]]
name = "température"
generate = "turbulence"
shape = [8, 8]
dtype = "float32"
"""


def preview(job, content):
    job.config.write_bytes(content)
    return json.loads(job.run(None, "--dry-run", "--json", save=False).stdout)


def test_other_encodings_and_spellings_mean_the_same(cpu_job):
    expected = preview(cpu_job, CLEAN.encode())
    respelled = CLEAN.replace('"cpu"', '"CPU"').replace("deflate", "GZip").replace("float32", "<f4")
    variants = [f"\ufeff{CLEAN}".encode(encoding) for encoding in ("utf-8", "utf-16-le", "utf-16-be")]
    variants += [CLEAN.replace("\n", "\r\n").encode(), f"\t# \ufffd\n{CLEAN}".encode()]
    variants += [
        respelled.replace('"2 GiB"', size).encode() for size in ('"2G"', '"2 GB"', '"2048MiB"', "2147483648")
    ]
    variants += [CLEAN.replace("float32", name).encode() for name in ("np.float32", "Single")]
    variants += [CLEAN.replace("2 GiB", size).encode() for size in ("2Gi", "2.0\u00a0gb", "2147483648 B")]
    for variant in variants:
        assert preview(cpu_job, variant) == expected, variant


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        pytest.param(CLEAN.encode("latin-1"), "line 12 is not UTF-8", id="Latin-1"),
        pytest.param(CLEAN.encode("utf-16")[:-1], "line 15 is not UTF-16LE", id="truncated UTF-16"),
        pytest.param(CLEAN.encode("utf-16-le"), "line 1 has the control character U+0000", id="no mark"),
        pytest.param(CLEAN.encode("utf-32"), "line 1 has the control character U+0000", id="UTF-32"),
        pytest.param(CLEAN.encode() + b"\x1a", "line 16 has the control character U+001A", id="Ctrl-Z"),
        pytest.param(CLEAN.replace("\n", "\r").encode(), "line 1 has the control character U+000D", id="CR"),
    ],
)
def test_any_other_text_is_refused_with_the_cause_and_the_fix(cpu_job, content, cause):
    cpu_job.config.write_bytes(content)
    assert f"{cause}; save the config as UTF-8" in cpu_job.fail(ranks=2, save=False)


@pytest.mark.parametrize(
    ("old", "new", "words"),
    [
        (
            "dtype",
            "dtpye",
            'line 15: unknown key `dtpye` in [[dataset]]; did you mean `dtype`?\n    dtpye = "float32"',
        ),
        ("dtype =", "chunk_shape =", "did you mean `chunks`?"),
        ("[[dataset]]", "[[datasets]]", "did you mean `dataset`?"),
        ("dtype =", "codec =", "it belongs in [compression]"),
        ("[[dataset]]", "[dataset]", "with two brackets"),
        ('path = "out.h5"', "", "line 1: [output] needs `path`"),
        ('name = "température"', "", "line 11: [[dataset]] needs `name`"),
        ('generate = "turbulence"', "", "needs `input` (a file) or `generate`"),
        ("shape = [8, 8]", 'input = "x.npy"', "`input` or `generate`, not both"),
        ("shape = [8, 8]", "", "needs a `shape`"),
        ("[8, 8]", "[8, -8]", "line 14: `shape` must be a list of whole numbers"),
        ("[8, 8]", "[8, 8", "line 1"),
        ("deflate", "brotli", '`codec` must be one of "deflate"'),
        ("float32", "float", "does not say its size"),
        ("[run]", "files = 0\n[run]", '`files` must be "node", "rank" or a whole number from 1 up'),
        ("[run]", 'files = "nodes"\n[run]', "line 4: `files` must be"),
        ("memory =", 'host_memory = "auto"\nmemory =', "`host_memory` must be a size"),
        ("2 GiB", "lots", "`memory` must be a size"),
        ("2 GiB", "2", "memory of 2 B is too little"),
        ("2 GiB", "2 GiBB", "`memory` must be a size"),
        ("2 GiB", "99999 EiB", "`memory` must be a size"),
        ("2 GiB", "2.048 MB", "thousands or decimals"),
        ("float32", ">f4", "must be little-endian"),
        ("[output]", "```toml\n[output]", "\n    ```toml\n"),
        ("dtype =", "dtype\u00a0=", "U+00A0, a no-break"),
        ("cpu", "\uff43\uff50\uff55", "U+FF43, a full-width"),
        ('"float32"', '"float32"\nfill_value = \u22121', "U+2212, a dash"),
        ('"float32"', '"float64"\nfill_value = 1e-400', "must be a 64-bit number"),
        ('"float32"', '"float64"\nfill_value = 1e400', "must be a 64-bit number"),
        ('"float32"', '"float32"\nattrs = { "\u00e9" = 1, "e\u0301" = 2 }', "two attributes named"),
        ('"cpu"', "“cpu”", "straight quotes"),
        ('"float32"', '"uint8"\nfill_value = -1', "uint8 cannot hold -1"),
        ('"float32"', '"float32"\nattrs = { _FillValue = 1 }', "fill_value; set that instead"),
        ('"float32"', '"float32"\nattrs = { a = [1, "b"] }', "`a` must be a string"),
        ("[8, 8]", "[2048, 2048, 2048]\nchunks = [1024, 1024, 1024]", "such as [1, 128, 2048]"),
        ('"float32"', '"float32"\n' + CLEAN[CLEAN.index("[[") :], "another dataset has this name"),
    ],
)
def test_a_bad_config_is_one_message_that_names_the_fix(cpu_job, old, new, words):
    cpu_job.config.write_text(CLEAN.replace(old, new), encoding="utf-8")
    assert words in cpu_job.fail(ranks=2, save=False)


@pytest.mark.parametrize(
    ("old", "new", "words"),
    [
        pytest.param("[run]", "1.0,2.0\n" * (1 << 19), "over the limit of 4 MiB", id="size"),
        pytest.param("[8, 8]", "[" * 100_000, "max recursion depth", id="arrays"),
        pytest.param("dtype", "a." * 100_000 + "a", "max recursion depth", id="keys"),
        pytest.param("[8, 8]", str([1] * 100_000), "over the limit of 8", id="dimensions"),
        pytest.param("[8, 8]", f"[8]\nchunks = {[1] * 100_000}", "over the limit of 8", id="chunks"),
        pytest.param("[8, 8]", str([1 << 40] * 2), "over the limit of 1 EiB", id="shape"),
        pytest.param("température", "a/" * 30_000 + "a", "at most 4096 bytes", id="name"),
    ],
)
def test_what_is_past_a_limit_is_refused_cheaply_and_briefly(cpu_job, old, new, words):
    cpu_job.config.write_text(CLEAN.replace(old, new), encoding="utf-8")
    command = cpu_job.command([cpu_job.config], None)
    with subprocess.Popen(command, env=cpu_job.environment, stderr=subprocess.PIPE, text=True) as process:
        message = process.stderr.read()
        _, status, usage = os.wait4(process.pid, 0)
    assert (os.waitstatus_to_exitcode(status), words in message) == (1, True), message[:500]
    assert len(message) < 600
    assert usage.ru_utime < 1


def test_twenty_thousand_datasets_are_within_the_limits(cpu_job):
    for number in range(20_000):
        cpu_job.add(f"fields/{number}", generate="turbulence", shape=[8, 8], attrs={"long_name": "x" * 80})
    assert len(json.loads(cpu_job.run(None, "--dry-run", "--json").stdout)["datasets"]) == 20_000


@pytest.mark.parametrize(("saved", "typed"), [("NFC", "NFD"), ("NFD", "NFC")])
def test_accents_match_whether_joined_to_their_letters_or_not(cpu_job, saved, typed):
    there, here = (unicodedata.normalize(form, "été 1") for form in (saved, typed))
    (cpu_job.folder / there).mkdir()
    with h5py.File(cpu_job.folder / there / "ü.h5", "w") as file:
        file[there] = np.arange(5)
    cpu_job.add("x", np.arange(5), input=f"{here}/ü.h5", variable=here, attrs={here: 1})
    cpu_job.write(2)
    with h5py.File(cpu_job.output) as file:
        assert list(file["x"].attrs) == [unicodedata.normalize("NFC", here)]


def test_a_job_takes_further_host_memory_only_if_asked(cpu_job):
    assert preview(cpu_job, CLEAN.replace('memory = "2 GiB"', "").encode())["host_memory"] == 0
    assert preview(cpu_job, CLEAN.replace("memory", "host_memory").encode())["host_memory"] == 2 << 30
    h5py.File(source := cpu_job.folder / "in.h5", "w").close()
    flags = ["--dry-run", "--memory", "1G", "--host-memory", "3G"]
    said = cpu_job.start(["convert", source, cpu_job.output, *flags], None).stdout
    assert "at most 1.0 GiB a rank, on the GPU and on the host, and 3.0 GiB more on the host" in said


def test_a_missing_config_is_named(cpu_job):
    assert "config.toml: cannot read the config" in cpu_job.fail(save=False)


def test_a_datasets_own_compression_overrides_the_files(cpu_job):
    cpu_job.tables["compression"] = {"codec": "none"}
    cpu_job.add("plain", np.ones(1000))
    cpu_job.add("packed", np.ones(1000), compression={"codec": "deflate"})
    plain, packed = cpu_job.write(1)["datasets"]
    assert packed["bytes_out"] < 200 < plain["bytes_out"] == 8000


def test_rounding_for_all_datasets_passes_over_coordinates(cpu_job):
    cpu_job.tables["compression"] = {"keep_bits": 4}
    cpu_job.add("y", generate="turbulence", shape=[6], dims=["y"])
    cpu_job.add("x", generate="turbulence", shape=[8])
    cpu_job.add("profile", generate="turbulence", shape=[6], dims=["y"])
    cpu_job.add("u", generate="turbulence", shape=[6, 8], dims=["y", "x"])
    datasets = json.loads(cpu_job.run(None, "--json").stdout)["datasets"]
    assert [dataset["name"] for dataset in datasets if dataset["max_error"] > 0] == ["profile", "u"]


def test_a_dry_run_finds_what_does_not_suit_a_zarr_output(cpu_job):
    cpu_job.tables["output"] = {"path": "out.zarr", "mode": "overwrite"}
    cpu_job.add("a", np.ones(5))
    cpu_job.run(None)
    assert "blosc" in cpu_job.run(None, "--dry-run").stdout
    (cpu_job.folder / "input0.npy").rename(cpu_job.folder / "out.zarr/kept.npy")
    faults = {
        "both an input and the output": {"name": "a", "input": "out.zarr/kept.npy"},
        "start with __": {"name": "__a", "generate": "turbulence", "shape": [4]},
    }
    for said, dataset in faults.items():
        cpu_job.datasets = [dataset]
        cpu_job.save()
        result = cpu_job.start(["--dry-run", cpu_job.config], None)
        assert result.returncode == 1 and said in result.stderr, result.stderr
