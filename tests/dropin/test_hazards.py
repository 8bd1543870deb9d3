"""Uses of HDF5 in which taking a write could hang, lose values or take far longer than HDF5 alone."""

import sys
from pathlib import Path

import h5py
import numpy as np

from dropin.clients import output_of

SOURCE = Path(__file__).with_name("lonely.c")

REWRITING = """
import h5py, numpy as np, zlib
values = np.arange(5000, dtype="i4")
for version in "earliest", "latest":
    with h5py.File("whole.h5", "w") as file:
        whole = file.create_dataset("x", data=values, chunks=(5000,), compression=1, shuffle=True)
        same_size = len(whole.id.read_direct_chunk((0,))[1])
    with h5py.File(f"{version}.h5", "w", libver=version) as file:
        for name, chunks, size in ("one", 1, 900), ("two", 2, 900), ("same", 2, same_size):
            x = file.create_dataset(name, (5000 * chunks,), "i4", chunks=(5000,), compression=1, shuffle=True)
            x.id.write_direct_chunk((0,), zlib.compress(bytes(20000)).ljust(size), filter_mask=1)
    with h5py.File(f"{version}.h5", "r+", libver=version) as file:
        for x in file.values():
            x[:5000] = values
            x[5] = 5
"""

APPENDING = """
import h5py, numpy as np
with h5py.File("out.h5", "w") as file:
    x = file.create_dataset("x", (0, 64, 64), "i4", maxshape=(None, 64, 64), chunks=(40, 8, 8), compression=1)
    for record in range(40):
        x.resize(record + 1, axis=0)
        x[record] = np.full((64, 64), record, "i4")
"""


def require_ramp(path, name="x"):
    with h5py.File(path) as file:
        assert np.array_equal(file[name][:5000], np.arange(5000)), name


def serial_flags():
    return output_of("pkg-config", "--cflags", "--libs", "hdf5-serial").split()


def test_a_chunk_that_had_skipped_a_filter_is_rewritten(serial_place):
    run = serial_place.run(sys.executable, "-c", REWRITING)
    for version in "earliest", "latest":
        assert run.taken[f"{version}.h5", "/two"] == run.taken[f"{version}.h5", "/same"] == 1
        for name in "one", "two", "same":
            require_ramp(serial_place.folder / f"{version}.h5", name)


def test_records_that_go_into_the_same_chunks_are_soon_left_to_the_cache(serial_place):
    assert 0 < serial_place.run(sys.executable, "-c", APPENDING).taken["out.h5", "/x"] <= 9
    with h5py.File(serial_place.folder / "out.h5") as file:
        assert (file["x"][...] == np.arange(40)[:, None, None]).all()


def test_one_rank_writes_where_metadata_is_read_collectively(cpu_place):
    cpu_place.run(cpu_place.hdf5.program(SOURCE.name), "reading", ranks=2)
    require_ramp(cpu_place.folder / "out.h5")


def test_threads_write_from_callbacks_beside_another_hdf5(serial_place):
    """Debian's serial HDF5 is thread-safe, and has other symbol versions than its parallel one."""
    folder = serial_place.folder
    flags = ["-shared", "-fPIC", "-Dmain=inner_main", *serial_flags()]
    output_of("cc", SOURCE, *flags, "-o", folder / "libinner.so")
    (folder / "outer.c").write_text(
        "int H5open(void), inner_main(int, char**);\n"
        "int main(int argc, char** argv) { return H5open() || inner_main(argc, argv); }\n"
    )
    parallel = output_of("pkg-config", "--libs", "hdf5-openmpi").split()
    output_of("cc", folder / "outer.c", *parallel, folder / "libinner.so", "-o", folder / "outer")
    assert serial_place.run(folder / "outer", "threads").took_all("out.h5", "/x")
    require_ramp(folder / "out.h5")
