"""Packs the benchmark for a machine that has no Rust: python benches/compare/pack.py FOLDER

That machine needs the MPI that this one has, and Python with mpi4py and h5py; TensorStore, matplotlib,
CuPy and CUPTI are used if they are there. Start FOLDER/run.py.
nvCOMP's licence does not let you pass the pack on.
"""

import importlib.util
import re
import shutil
import subprocess
import sys
from pathlib import Path

from filters import PLUGIN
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


def find(name: str) -> Path | None:
    library = next((folder / name for folder in LIBRARIES if (folder / name).exists()), None)
    if library is None:
        print(f"{name} is not here, so the pack lacks it", file=sys.stderr)
    return library


def pack_hdf5plugin(pack: Path) -> None:
    """Packs only SZ3 and zfp, stripped, since the whole package takes 200 MB. It suits any Python."""
    spec = importlib.util.find_spec("hdf5plugin")
    if spec is None or spec.origin is None:
        print("hdf5plugin is not here, so the pack lacks SZ3 and zfp", file=sys.stderr)
        return
    package, ignored = Path(spec.origin).parent, shutil.ignore_patterns("__pycache__", "*.so")
    shutil.copytree(package, pack / "hdf5plugin", ignore=ignored, dirs_exist_ok=True)
    for name in "plugins/libh5sz3.so", "plugins/libh5zfp.so":
        subprocess.run(["strip", "-o", pack / "hdf5plugin" / name, package / name], check=True)


def main(pack: Path) -> None:
    (pack / "lib/plugin").mkdir(parents=True, exist_ok=True)
    for script in HERE.glob("*.py"):
        shutil.copy(script, pack)
    for library in filter(None, map(find, WANTED)):
        for path in with_needs(library):
            shutil.copy(path, pack / "lib")
    # HDF5 loads every library in a folder of plugins, so the plugin has a folder to itself.
    if plugin := find(PLUGIN):
        shutil.copy(plugin, pack / "lib/plugin")
    pack_hdf5plugin(pack)
    subprocess.run(["strip", pack / "lib/libours.so"], check=True)


if __name__ == "__main__":
    main(Path(sys.argv[1]))
