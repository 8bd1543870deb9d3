"""Packs the benchmark for a machine that has no Rust: python benches/compare/pack.py FOLDER

That machine needs the MPI that this one has, and Python with mpi4py and h5py; TensorStore and matplotlib
are used if they are there. Start FOLDER/run.py. nvCOMP's licence does not let you pass the pack on.
"""

import re
import shutil
import subprocess
import sys
from pathlib import Path

from run import HERE, LIBRARIES

WANTED = ("libours.so", "libnvcomp.so.6", "libhdf5.so", "libadios2_c.so", "libadios2_c_mpi.so")
# These libraries are not packed, because the other machine must use its own.
LEFT = re.compile(r"lib(mpi|open-pal|open-rte|stdc\+\+|gcc_s)\.")


def with_needs(library: Path) -> list[Path]:
    """Returns the library, under its versioned name, and the libraries that it needs from its own folder."""
    listing = subprocess.run(["ldd", library], check=True, capture_output=True, text=True).stdout
    needs = [Path(path) for path in re.findall(r"=> (/\S+)", listing)]
    near = [path for path in needs if path.parent.samefile(library.parent) and not LEFT.match(path.name)]
    return [min(library.parent.glob(f"{library.name}.*"), default=library), *near]


def main(pack: Path) -> None:
    (pack / "lib").mkdir(parents=True, exist_ok=True)
    for script in HERE.glob("*.py"):
        shutil.copy(script, pack)
    for name in WANTED:
        if library := next((folder / name for folder in LIBRARIES if (folder / name).exists()), None):
            for path in with_needs(library):
                shutil.copy(path, pack / "lib")
        else:
            print(f"{name} is not here, so the pack lacks it", file=sys.stderr)
    subprocess.run(["strip", pack / "lib/libours.so"], check=True)


if __name__ == "__main__":
    main(Path(sys.argv[1]))
