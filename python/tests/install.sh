#!/usr/bin/env bash
# Installs the package as a user would, in three ways, and uses each from outside the checkout in an
# environment that has NumPy alone. It compiles the library, and takes minutes. The git URL is of HEAD.
set -euo pipefail

root=$(cd "$(dirname "$0")/../.." && pwd)
work=$(mktemp -d)
trap 'rm -rf "$work"' EXIT
# The three builds share HDF5.
CARGO_TARGET_DIR=$(cd "$root" && realpath --canonicalize-missing "${CARGO_TARGET_DIR:-target}")
export CARGO_TARGET_DIR
unset PYTHONPATH

cd "$work"
python3 -m venv environment
pip=("$work/environment/bin/pip" --quiet --disable-pip-version-check)

check() {
    "${pip[@]}" install --no-cache-dir "$1"
    environment/bin/python - <<'PYTHON'
import importlib.metadata, importlib.resources, pathlib
import numpy, gpuwrite

for name in ["out.h5", "out.zarr"]:
    gpuwrite.save(name, {"T": numpy.arange(10.0)})
    assert gpuwrite.File(name)["T"][2::3].tolist() == [2, 5, 8]
assert "libmpi" not in pathlib.Path("/proc/self/maps").read_text()
assert all((importlib.resources.files(gpuwrite) / name).is_file() for name in ["py.typed", "_gpuwrite.pyi"])
assert "gpuwrite" in importlib.metadata.entry_points(group="xarray.backends").names
assert "gpuwrite.predictor" in importlib.metadata.entry_points(group="zarr.codecs").names
import gpuwrite.filter
assert importlib.metadata.version("gpuwrite") == gpuwrite.__version__
with gpuwrite.File("out.h5", "w") as file:
    assert "CPU-only" not in file.device, file.device
PYTHON
    "${pip[@]}" uninstall --yes gpuwrite
    echo "installed and used: $1"
}

check "$root/python"
"${pip[@]}" wheel --no-deps --wheel-dir wheels "$root/python"
check wheels/gpuwrite-*.whl
check "git+file://$root@$(git -C "$root" rev-parse HEAD)#subdirectory=python"
