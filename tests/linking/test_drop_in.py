"""The installed libgpuwrite_hdf5.so, linked into programs or preloaded, and its example."""

import pytest

from dropin.clients import BUILDS, HERE, Hdf5, Place, check_slabs
from installation import MPICXX, before, cuda_architecture, cuda_libraries, succeed, tool
from launching import ROOT

CMAKE_LISTS = f"""cmake_minimum_required(VERSION 3.19)
project(user C)
find_package(gpuwrite REQUIRED COMPONENTS hdf5)
add_executable(slabs {HERE}/slabs.c)
target_compile_options(slabs PRIVATE COMPILING)
target_link_libraries(slabs PRIVATE LINKING dl gpuwrite::hdf5)
"""


@pytest.fixture(scope="module")
def hdf5(tmp_path_factory):
    return Hdf5(BUILDS[0], tmp_path_factory.mktemp("programs"))


@pytest.fixture
def place(installation, tmp_path, hdf5):
    place = Place(tmp_path, hdf5)
    place.variables.update(before("LD_LIBRARY_PATH", installation.lib))
    return place


def test_pkg_config_links_the_library_into_a_program_that_calls_only_netcdf(installation, place):
    flags = ["-Wl,--as-needed", *installation.pkg_config("--cflags", "--libs", "gpuwrite-hdf5")]
    flags += ["-include", "gpuwrite_hdf5.h", *place.hdf5.netcdf_flags()]
    run = place.run(place.hdf5.program("climate.c", *flags), "out.nc", ranks=2, preload=None)
    assert run.took_all("out.nc", "/T"), run.log


def test_cmake_links_the_library_before_hdf5_though_it_is_named_after(installation, tmp_path, hdf5):
    compiling = " ".join(flag for flag in hdf5.flags if flag.startswith("-I"))
    linking = " ".join(flag for flag in hdf5.flags if not flag.startswith("-I"))
    (tmp_path / "CMakeLists.txt").write_text(
        CMAKE_LISTS.replace("COMPILING", compiling).replace("LINKING", linking)
    )
    result = installation.configure(tmp_path, CC=hdf5.compiler)
    assert result.returncode == 0, result.stdout + result.stderr
    succeed(tool("cmake"), "--build", tmp_path / "build")
    place = Place(tmp_path, hdf5)
    check_slabs(place, place.run(tmp_path / "build/slabs", "once", ranks=2, preload=None), 2)


@pytest.fixture(scope="module")
def waves(hdf5):
    flags = [f"-Xlinker={flag[4:]}" if flag.startswith("-Wl,") else flag for flag in hdf5.flags]
    command = [
        tool("nvcc"),
        f"-arch={cuda_architecture()}",
        "-ccbin",
        MPICXX,
        ROOT / "examples/drop-in/waves.cu",
    ]
    succeed(*command, *flags, "-o", hdf5.folder / "waves", **cuda_libraries())
    return hdf5.folder / "waves"


def test_the_example_builds_without_gpuwrite(place, waves):
    assert "libgpuwrite" not in succeed("objdump", "-p", waves)
    assert "usage: waves" in place.attempt(waves, preload=None).log


@pytest.mark.gpu
def test_the_example_writes_from_the_gpu_what_hdf5_alone_writes_from_the_host(place, waves):
    place.run(waves, "theirs.h5", "--through-host", ranks=4, preload=None)
    run = place.run(waves, "ours.h5", ranks=4, preload="libgpuwrite_hdf5.so")
    place.require_same("ours.h5", "theirs.h5")
    assert run.taken["ours.h5", "/u"] == 4, run.log
    assert "writes are taken, on cuda" in run.log
    assert "reads are decoded by gpuwrite" in run.log
