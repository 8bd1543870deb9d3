"""The benchmark, at its smallest. The speeds mean nothing here."""

import json
import os
import shlex
import subprocess
import sys
import zlib

import numpy as np
import pytest

from launching import BIN, ENVIRONMENT, MPIRUN, PATIENCE, ROOT, emulated_driver

FOLDER = ROOT / "benches/compare"
VALUES = np.random.default_rng(1).integers(0, 16, (64, 512)).astype(">i4")


def test_the_benchmark_measures_and_shows_what_is_missing(tmp_path):
    if not (BIN / "examples/libours.so").exists():
        pytest.skip("needs `cargo build --examples`")
    np.save(tmp_path / "noise.npy", np.asfortranarray(VALUES))
    np.save(tmp_path / "words.npy", np.array(["a"] * 100_000))
    flags = {
        "scratch": tmp_path,
        "output": tmp_path,
        "mpirun": shlex.join(MPIRUN),
        "only": "(encoders|peers): (gpuwrite|zlib|nvCOMP ANS|nvCOMP LZ4)$|Plain write$",
        **dict.fromkeys(("mib", "limits-mib", "peers-mib", "repeats", "rounds"), 1),
    }
    command = [sys.executable, FOLDER / "run.py", tmp_path, *(f"--{k}={v}" for k, v in flags.items())]
    # The stand-in for nvCOMP has LZ4, but no ANS.
    driver = emulated_driver()
    command += ["--ranks", "1", "2", "--libraries", BIN / "examples", driver["LD_LIBRARY_PATH"].split(":")[0]]
    environment = {**os.environ, **ENVIRONMENT, **driver}
    done = subprocess.run(command, env=environment, capture_output=True, text=True, timeout=PATIENCE)
    assert done.returncode == 0, done.stdout + done.stderr
    assert "words.npy is left out" in done.stderr
    assert "| nvCOMP ANS | missing: " in done.stdout

    records = [json.loads(line) for line in (tmp_path / "results.jsonl").read_text().splitlines()]
    ratios = {(r["section"], r["case"], r["ranks"]): r["ratio"] for r in records if "ratio" in r}
    planes = VALUES.astype("<i4").view("u1").reshape(-1, 4).T.tobytes()
    by_zlib = VALUES.nbytes / len(zlib.compress(planes, 9))
    assert ratios["encoders", "zlib 9", 1] == by_zlib
    assert 3.5 < ratios["encoders", "nvCOMP LZ4", 1] < by_zlib
    for case in ("encoders", "gpuwrite", 1), ("peers", "gpuwrite", 1), ("peers", "gpuwrite", 2):
        assert ratios[case] == pytest.approx(by_zlib, rel=0.2)
    assert ratios["limits", "Plain write", 2] == 1
    assert (tmp_path / "ratio-speed.png").read_bytes().startswith(b"\x89PNG")


def test_the_benchmark_compares_the_predictor_with_its_peers_at_one_bound(tmp_path):
    if not (BIN / "examples/libours.so").exists():
        pytest.skip("needs `cargo build --examples`")
    pytest.importorskip("hdf5plugin")
    y, x = np.ogrid[:130, :150]
    np.save(tmp_path / "sea.npy", np.where(x > y + 90, 1e20, np.sin(x / 20) * np.cos(y / 15)).astype("f4"))
    flags = {
        "scratch": tmp_path,
        "output": tmp_path,
        "mpirun": shlex.join(MPIRUN),
        "only": "predictor (ratios: .*1e-3|lossless|plugin|(call|read|files): gpuwrite, predictor, abs)",
        "side": 26,
        **dict.fromkeys(("ranks", "mib", "limits-mib", "peers-mib", "repeats", "rounds", "checks"), 1),
    }
    command = [sys.executable, FOLDER / "run.py", tmp_path, *(f"--{k}={v}" for k, v in flags.items())]
    command += ["--libraries", BIN / "examples", BIN.parent / "plugin"]
    environment = {**os.environ, **ENVIRONMENT, **emulated_driver()}
    done = subprocess.run(command, env=environment, capture_output=True, text=True, timeout=PATIENCE)
    assert done.returncode == 0, done.stdout + done.stderr

    _, *records = map(json.loads, (tmp_path / "results.jsonl").read_text().splitlines())
    sections = {f"predictor {name}" for name in ("ratios", "lossless", "plugin", "call", "read", "files")}
    assert {record["section"] for record in records} == sections
    # Every codec uses a good part of the bound, so none is compared at a much smaller error.
    assert all(0.3 < r["error"] <= 1 for r in records if r["section"] != "predictor lossless")
    ratios = {(r["case"], r["array"]): r["ratio"] for r in records if r["section"] == "predictor ratios"}
    assert len(ratios) == 4 * 5
    for array in "sea", "resolved_velocity":
        assert ratios["gpuwrite, predictor, at 1e-3", array] > 1.2 * ratios["gpuwrite, at 1e-3", array]
    assert "| Ratio, at 1e-3, both, over SZ3 |" in done.stdout
    assert "Resolved fields" in (tmp_path / "ratio-bound.svg").read_text()


def test_the_benchmark_of_defaults_finds_wrong_values_and_goes_on(tmp_path):
    np.save(tmp_path / "noise.npy", np.random.default_rng(1).random(20_000, "f4"))
    # Only the C library reads this config, so only the row from C has wrong values.
    (tmp_path / "rounding.toml").write_text("compression = { keep_bits = 5 }")
    flags = {
        "scratch": tmp_path,
        "output": tmp_path,
        "mpirun": shlex.join(MPIRUN),
        "only": "held: boxes of 16|cliffs: (a row a call, from Python|row reads)",
        "cliff-scale": 0.01,
        **dict.fromkeys(("ranks", "held-mib", "repeats"), 1),
    }
    command = [sys.executable, FOLDER / "run.py", tmp_path, *(f"--{k}={v}" for k, v in flags.items())]
    environment = {**os.environ, **ENVIRONMENT, "GPUWRITE_CONFIG": str(tmp_path / "rounding.toml")}
    done = subprocess.run(command, env=environment, capture_output=True, text=True, timeout=PATIENCE)
    assert done.returncode == 1, done.stdout + done.stderr
    assert "| boxes of 16, from C | failed: noise: what was read back differs" in done.stdout
    for row in (
        "boxes of 16, from Python | 4 µs a box | 1 |",
        "a row a call, from Python | 3 |",
        "row reads | 3 |",
    ):
        assert done.stdout.count(f"| {row}") == done.stderr.count(f": {row}") == 1
