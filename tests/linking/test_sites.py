"""Programs on machines that differ from ours: in their GPU, their driver or their MPI."""

import h5py
import numpy as np
import pytest

from installation import Site
from launching import doctor

INVALID, DEVICE, COMMUNICATION = 1, 5, 6
ARRAY_BYTES = 1 << 20


@pytest.fixture
def emulated_site(installation, tmp_path):
    return Site(installation, tmp_path, "emulated")


@pytest.mark.parametrize(
    ("access", "is_uploaded"), [(0, True), (1, True), (2, False)], ids=["none", "HMM", "Grace Hopper"]
)
def test_a_host_array_is_read_in_place_where_that_pays_and_is_free_on_return(
    emulated_site, access, is_uploaded
):
    log = emulated_site.folder / "uploads"
    emulated_site.variables.update(EMULATED_HOST_ACCESS=access, EMULATED_UPLOAD_LOG=log)
    emulated_site.run("host_array.c", None, "reuse_at_once")
    assert (sum(map(int, log.read_text().split())) >= ARRAY_BYTES) == is_uploaded
    with h5py.File(emulated_site.output) as file:
        np.testing.assert_array_equal(file["x"], np.arange(ARRAY_BYTES // 4))


def test_a_device_array_under_an_old_driver_gets_the_true_cause(emulated_site):
    emulated_site.variables["EMULATED_OLD_DRIVER"] = 10020
    said = emulated_site.run("host_array.c", None, "write_from_device")
    assert said.startswith(f"{INVALID} ")
    assert "running on the CPU, because the NVIDIA driver is too old" in said


def test_a_pointer_that_the_driver_cannot_place_is_never_read(emulated_site):
    emulated_site.variables["EMULATED_POINTER_FAULT"] = 1
    said = emulated_site.run("host_array.c", None, "write_from_device")
    assert said.startswith(f"{DEVICE} ")
    assert "cannot tell whether the array is on a GPU" in said


@pytest.mark.every_mpi
def test_a_program_of_another_mpi_is_refused(cpu_site):
    other = "MPICH Version: 4.2" if "Open MPI" in doctor() else "Open MPI v5.0"
    program = cpu_site.installation.program("other_mpi.c", f'-DVERSION="{other}"', "-rdynamic")
    in_c, in_fortran = cpu_site.run(program, None).splitlines()
    assert in_c == in_fortran
    assert in_c.startswith(f"{COMMUNICATION} this program uses {other}, but libgpuwrite was built with ")


@pytest.mark.every_mpi
@pytest.mark.parametrize(
    "function", ["Allreduce", "Gather", "Gatherv", "Scatter", "Alltoall", "Isend", "Recv", "Wait"]
)
def test_a_failed_mpi_call_is_an_error_and_keeps_the_old_file(cpu_site, function):
    cpu_site.output.write_text("precious")
    cpu_site.run("mpi_faults.c", 2, f"MPI_{function}")
    assert cpu_site.output.read_text() == "precious"
