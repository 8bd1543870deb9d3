"""Runs some of the tests with the oldest NumPy, dask and xarray that pyproject.toml allows.

They are installed in an environment of their own, which is kept in the target folder. The tests use the
library that Cargo has built. Further arguments go to pytest.
"""

import os
import subprocess
import sys
import tomllib
import venv

from staging import PROJECT, TARGET

ENVIRONMENT = TARGET / "oldest-python"
OTHERS = ["h5py", "pytest", "zarr"]
FILES = ["test_assigning.py", "test_dask.py", "test_resources.py", "test_saving.py", "test_xarray.py"]
# These tests take long, and what they check does not depend on the versions.
LEFT_OUT = ["a_child_reads", "more_files_open", "survives_retries", "lose_no_update", "rounding"]


def oldest_releases():
    project = tomllib.loads((PROJECT / "pyproject.toml").read_text())["project"]
    extras = project["optional-dependencies"]
    claims = [*project["dependencies"], *extras["dask"], *extras["xarray"]]
    assert all(">=" in claim for claim in claims), claims
    return [claim.replace(">=", "==").replace("[array]", "[array,distributed]") for claim in claims]


def main():
    python = ENVIRONMENT / "bin" / "python"
    venv.create(ENVIRONMENT, symlinks=True)
    # This interpreter's pip installs into the new environment, which then needs no pip of its own.
    pip = [sys.executable, "-m", "pip", "--quiet", "--disable-pip-version-check", "--python", python]
    subprocess.run([*pip, "install", "--no-compile", *oldest_releases(), *OTHERS], check=True)
    print("Testing with", *oldest_releases(), flush=True)
    selection = [*(PROJECT / "tests" / name for name in FILES), "-k", f"not ({' or '.join(LEFT_OUT)})"]
    os.execv(python, [python, "-m", "pytest", "--quiet", *selection, *sys.argv[1:]])


if __name__ == "__main__":
    main()
