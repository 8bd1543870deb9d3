"""The tests here run on the file server of hosts.py, so what they read themselves has passed no cache."""

import subprocess
import tempfile
from pathlib import Path

import pytest
from hosts import HOSTS, Cluster

import launching
from command.conftest import Job
from remote import Processes


class ProcessesOnHosts(Processes):
    def __init__(self, cluster):
        super().__init__([*cluster.mpirun(), "-n", "4"], 4, cluster.environment)
        self.cluster = cluster

    def beside(self, process):
        return self.cluster.on(HOSTS[process % len(HOSTS)])


@pytest.fixture(scope="session")
def cluster():
    with Cluster() as cluster:
        yield cluster


@pytest.fixture(scope="session")
def lasting_processes(cluster):
    processes = ProcessesOnHosts(cluster)
    yield processes
    processes.kill()


@pytest.fixture
def processes(lasting_processes, request):
    """Four Python processes: 0 and 3 are on host1, 1 is on host2, and 2 is on host3."""
    failures = request.session.testsfailed
    yield lasting_processes
    if request.session.testsfailed > failures:
        # After a failure, the processes may be waiting for each other, or have files open.
        lasting_processes.kill()


@pytest.fixture
def folder(cluster, request):
    """A new shared folder. Its locks reach all hosts, unless the test has the parameter "local_locks"."""
    return Path(tempfile.mkdtemp(dir=getattr(cluster, getattr(request, "param", "shared"))))


@pytest.fixture(params=["h5", "zarr"])
def path(folder, request):
    return folder / f"out.{request.param}"


@pytest.fixture
def place(cluster, monkeypatch):
    """`place(*hosts)` makes later launches deal their ranks out to those hosts, in place of all three."""

    def place(*hosts):
        monkeypatch.setattr(launching, "MPIRUN", cluster.mpirun(hosts))

    place(*HOSTS)
    return place


@pytest.fixture
def job(cluster, folder, place):
    """Runs the command, and the C program of the crash trials, on the hosts."""
    job = Job(folder)
    # The trials' shim skips syncs by default, and NFS needs the syncs to pass bytes between hosts.
    job.environment.update(cluster.environment, TRIAL_SYNCS="1")
    return job


@pytest.fixture
def fill_caches(cluster):
    """`fill_caches(path)` has every host look at an output, as a user's `ls` or an earlier job would."""

    def fill_caches(path):
        look = 'ls -lRd "$0" "$0".gpuwrite-lock "$0".gpuwrite-partial; find "$0" -type f -exec cat {} +'
        for host in HOSTS:
            subprocess.run([*cluster.on(host), "sh", "-c", look, path], capture_output=True)

    return fill_caches
