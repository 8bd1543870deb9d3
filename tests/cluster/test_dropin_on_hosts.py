"""libgpuwrite_hdf5.so under Debian's parallel HDF5, on three hosts."""

import pytest

from dropin.clients import Hdf5, Place, check_slabs


@pytest.fixture
def hosts(cluster, folder, tmp_path):
    place = Place(folder, Hdf5("1.10-openmpi", tmp_path))
    place.mpirun = cluster.mpirun()
    place.variables.update(cluster.environment)
    return place


def test_hosts_complete_and_read_the_chunks_of_each_other(hosts):
    check_slabs(hosts, hosts.run(hosts.hdf5.program("slabs.c"), "reopening", ranks=4), 4)
