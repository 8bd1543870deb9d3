"""Makes the package importable from the checkout, with the library that Cargo has built.

    PYTHONPATH=$(python python/tests/staging.py) python benches/sparse_slices.py

GPUWRITE_BIN   the folder with lib_gpuwrite.so (target/release)
"""

import contextlib
import os
import tomllib
from pathlib import Path

PROJECT = Path(__file__).resolve().parents[1]
TARGET = PROJECT.parent / os.environ.get("CARGO_TARGET_DIR", "target")


def stage():
    """Makes a folder of links for `sys.path`, and returns it. Several processes may do so at once."""
    built = Path(os.environ.get("GPUWRITE_BIN", TARGET / "release")).resolve()
    site = built / "python"
    links = {path.name: path for path in (PROJECT / "gpuwrite").iterdir() if path.name != "__pycache__"}
    links["_gpuwrite.abi3.so"] = built / "lib_gpuwrite.so"
    links["_hdf5_plugin"] = built.parent / "plugin"
    (site / "gpuwrite").mkdir(parents=True, exist_ok=True)
    for name, path in links.items():
        link = site / "gpuwrite" / name
        if link.is_symlink() and link.readlink() != path:
            link.unlink(missing_ok=True)
        with contextlib.suppress(FileExistsError):
            link.symlink_to(path)

    groups = tomllib.loads((PROJECT / "pyproject.toml").read_text())["project"]["entry-points"]
    lines = [f"[{group}]\n{name} = {to}\n" for group, points in groups.items() for name, to in points.items()]
    record = site / "gpuwrite-0.dist-info"
    record.mkdir(exist_ok=True)
    for name, text in {
        "METADATA": "Name: gpuwrite\nVersion: 0\n",
        "entry_points.txt": "".join(lines),
    }.items():
        (draft := record / f"{name}.{os.getpid()}").write_text(text)
        draft.replace(record / name)
    return site


if __name__ == "__main__":
    print(stage())
