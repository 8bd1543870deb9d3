"""Configs as people write and save them."""

import json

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
    variants = [CLEAN.encode(encoding) for encoding in ("utf-8-sig", "utf-16", "utf-16-be")]
    variants += [CLEAN.replace("\n", ending).encode() for ending in ("\r\n", "\r")]
    variants += [
        respelled.replace('"2 GiB"', size).encode() for size in ('"2G"', '"2 GB"', '"2048MiB"', "2147483648")
    ]
    for variant in variants:
        assert preview(cpu_job, variant) == expected, variant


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
        ("2 GiB", "lots", "`memory` must be a size"),
        ("2 GiB", "2", "memory of 2 B is too little"),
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


def test_a_missing_config_is_named(cpu_job):
    assert "config.toml: cannot read the config" in cpu_job.fail(save=False)


def test_a_datasets_own_compression_overrides_the_files(cpu_job):
    cpu_job.tables["compression"] = {"codec": "none"}
    cpu_job.add("plain", np.ones(1000))
    cpu_job.add("packed", np.ones(1000), compression={"codec": "deflate"})
    plain, packed = cpu_job.write(1)["datasets"]
    assert packed["bytes_out"] < 200 < plain["bytes_out"] == 8000
