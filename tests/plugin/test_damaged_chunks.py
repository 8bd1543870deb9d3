"""The decoder refuses damaged chunks, and never touches memory that is not its own."""

import os
import subprocess

import numpy as np
import pytest

from chunks import AS_FLOATS, AS_INTEGERS, ON_LATTICE, decode, frozen_chunks, predicted_chunk
from launching import PATIENCE, ROOT

RESIDUALS = np.arange(100, dtype="u4") % 9
INTACT = predicted_chunk(RESIDUALS, AS_INTEGERS, 2)
DAMAGED = {
    "cut short": INTACT[:-1],
    "too long": INTACT + b"\0",
    "a newer version": b"\2" + INTACT[1:],
    "a changed base": INTACT[:16] + b"\1" + INTACT[17:],
    "a changed stream": INTACT[:-1] + bytes([INTACT[-1] ^ 1]),
    "too few escapes": predicted_chunk(RESIDUALS, AS_INTEGERS, 2, escapes=5),
    "too many escapes": predicted_chunk(RESIDUALS * 0, AS_INTEGERS, 2, escapes=5),
    "an unknown method": predicted_chunk(RESIDUALS, 4, 2),
    "symbols of 3 bits": predicted_chunk(RESIDUALS, AS_INTEGERS, 3),
    "a stride of 0": predicted_chunk(RESIDUALS, AS_INTEGERS, 2, differences=[(0, 5)]),
    "too large a rotation": predicted_chunk(RESIDUALS, AS_FLOATS, 2, parameter=31),
    "too coarse a lattice": predicted_chunk(RESIDUALS, ON_LATTICE, 2, parameter=98 * 64),
}


@pytest.mark.parametrize("name", DAMAGED)
def test_damage_is_an_error_in_h5py(name):
    assert len(decode(INTACT)) == RESIDUALS.nbytes
    with pytest.raises(OSError, match="filter returned failure"):
        decode(DAMAGED[name])


def test_mutants_under_the_sanitizers(tmp_path):
    seeds = []
    for index, (chunk, _) in enumerate(frozen_chunks().values()):
        seeds.append(tmp_path / f"seed{index}")
        seeds[-1].write_bytes(chunk)
    sources = [ROOT / "tests/plugin/fuzz.cpp", *(ROOT / "plugin").glob("*.cpp")]
    flags = [
        "-std=c++17",
        "-Og",
        "-ffp-contract=off",
        "-fsanitize=address,undefined",
        "-fno-sanitize-recover",
    ]
    subprocess.run([os.environ.get("CXX", "c++"), *flags, *sources, "-o", tmp_path / "fuzz"], check=True)
    rounds = os.environ.get("FUZZ_ROUNDS", "20000")
    done = subprocess.run(
        [tmp_path / "fuzz", rounds, *seeds], capture_output=True, text=True, timeout=PATIENCE
    )
    assert done.returncode == 0, done.stderr
    # The mutants get past the checksums, to every later check.
    for outcome in ["decoded", "number of escapes", "header is invalid", "stream is invalid", "wrong size"]:
        assert outcome in done.stdout
