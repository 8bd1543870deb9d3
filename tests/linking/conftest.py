import os
from pathlib import Path

import pytest

from installation import Installation, Site, make_install


@pytest.fixture(scope="session")
def installation(tmp_path_factory):
    prefix = os.environ.get("GPUWRITE_PREFIX")
    if not prefix:
        # The installation is used where it was staged, so nothing in it can depend on PREFIX.
        stage = tmp_path_factory.mktemp("stage")
        make_install(f"DESTDIR={stage}", "PREFIX=/opt/gpuwrite")
        prefix = stage / "opt/gpuwrite"
    return Installation(Path(prefix), tmp_path_factory.mktemp("programs"))


@pytest.fixture
def site(installation, tmp_path, device):
    """On each back end in turn."""
    return Site(installation, tmp_path, device)


@pytest.fixture
def cpu_site(installation, tmp_path):
    return Site(installation, tmp_path)
