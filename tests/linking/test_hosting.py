"""gpuwrite as a guest: in a program that owns MPI, the GPU, the terminal and an HDF5 of its own."""

import h5py
import numpy as np
import pytest

from installation import Site, attempt, tool


def check_ramp(path, ranks, base=0, name="ramp"):
    with h5py.File(path) as file:
        np.testing.assert_array_equal(file[name][()], base + np.arange(1000 * ranks))
        return file[name].compression


@pytest.mark.every_mpi
def test_two_communicators_write_at_once_and_stay_the_callers(site):
    site.run("hosting.c", 5, "halves")
    check_ramp(site.folder / "even.h5", 3)
    check_ramp(site.folder / "odd.h5", 2, base=1)


@pytest.mark.every_mpi
@pytest.mark.parametrize("scenario", ["freed_communicator", "null_communicator", "collective_io"])
def test_it_gets_on_with_mpi(cpu_site, scenario):
    cpu_site.run("hosting.c", 2, scenario)
    check_ramp(cpu_site.output, 2)


@pytest.mark.every_mpi
@pytest.mark.parametrize("scenario", ["without_mpi", "other_thread"])
def test_a_call_that_mpi_does_not_allow_is_an_error(cpu_site, scenario):
    cpu_site.run("hosting.c", 2, scenario)


def test_signals_are_left_alone_unless_asked_for(cpu_site):
    cpu_site.run("hosting.c", 1, "signals")


def test_the_programs_floating_point_modes_do_no_harm_and_are_kept(cpu_site):
    cpu_site.run("hosting.c", 1, "floating_point_modes")
    with h5py.File(cpu_site.output) as file:
        assert list(file["x"]) == [-1e308, 1e308]


def test_the_callers_device_is_used_and_stays_current(installation, tmp_path):
    site = Site(installation, tmp_path, "emulated")
    site.variables["EMULATED_GPUS"] = 2
    first, second = sorted(site.run("hosting.c", 2, "chosen_device").splitlines())
    assert "emulator 1" in first
    assert "emulator 0" in second
    check_ramp(site.output, 2)


def test_the_program_uses_its_own_hdf5_at_the_same_time(cpu_site):
    flags = attempt(tool("pkg-config"), "--cflags", "--libs", "hdf5")
    if flags.returncode != 0:
        pytest.skip("needs the system's HDF5 library")
    cpu_site.run(cpu_site.installation.program("own_hdf5.c", *flags.stdout.split()), 2)
    check_ramp(cpu_site.output, 2, name="before")
    check_ramp(cpu_site.output, 2, base=5, name="after")
    with h5py.File(cpu_site.folder / "own.h5") as file:
        assert list(file["own"]) == [7, 8, 9]


def test_the_log_function_gets_messages_down_to_its_level(cpu_site):
    cpu_site.run("hosting.c", 1, "logging")


def test_nothing_is_printed_even_when_calls_fail(cpu_site):
    (cpu_site.folder / "text").write_text("This is not HDF5.\n" * 200)
    cpu_site.run("hosting.c", 2, "failures", shell='"$@" >printed$RANK 2>&1 || { cat printed$RANK; exit 1; }')
    assert [(cpu_site.folder / f"printed{rank}").read_text() for rank in (0, 1)] == ["", ""]


@pytest.mark.parametrize("scenario", ["shorter_structs", "longer_structs"])
def test_structs_from_another_version_of_the_header(cpu_site, scenario):
    cpu_site.run("hosting.c", 1, scenario)
    with h5py.File(cpu_site.output) as file:
        assert file["u"][()].tolist() == [[0, 1, 2, 3, 4, 5]]
        assert file["u"].chunks == (1, 2)


@pytest.mark.parametrize(
    ("variables", "compression"),
    [
        ({}, "gzip"),
        ({"TEST_CONFIG": "none.toml"}, None),
        ({"GPUWRITE_CONFIG": "none.toml"}, None),
        ({"TEST_CONFIG": "deflate.toml", "GPUWRITE_CONFIG": "none.toml"}, "gzip"),
    ],
    ids=["default", "option", "variable", "both"],
)
def test_a_config_changes_the_compression_without_recompiling(cpu_site, variables, compression):
    for codec in ("none", "deflate"):
        config = f'[run]\nmemory = "64 MiB"\n[compression]\ncodec = "{codec}"\n'
        (cpu_site.folder / f"{codec}.toml").write_text(config)
    cpu_site.variables.update(variables)
    assert cpu_site.run("hosting.c", 2, "configured").split() == ["0"]
    assert check_ramp(cpu_site.output, 2) == compression


@pytest.mark.parametrize(("config", "words"), [("missing.toml", "missing.toml"), ("wrong.toml", "memroy")])
def test_a_bad_config_is_an_error_on_all_ranks(cpu_site, config, words):
    (cpu_site.folder / "wrong.toml").write_text('[run]\nmemroy = "1 GiB"\n')
    cpu_site.variables["TEST_CONFIG"] = config
    status, message = cpu_site.run("hosting.c", 3, "configured").split(" ", 1)
    assert status != "0"
    assert words in message


def test_attributes_on_the_file_groups_and_datasets(cpu_site):
    cpu_site.run("hosting.c", 2, "attributes")
    with h5py.File(cpu_site.output) as file:
        np.testing.assert_array_equal(file.attrs["seed"], np.uint64(2**64 - 1), strict=True)
        assert file["fields"].attrs["spacing"].tolist() == [0.5, 0.25]
        assert file["mesh/fine"].attrs["spacing"].tolist() == [0.5]
        assert file["fields/ramp"].attrs["units"] in ("µm", "µm".encode())


@pytest.mark.every_mpi
def test_checkpoints_finish_closing_in_the_background(site):
    site.run("hosting.c", 3, "checkpoints")
    assert sorted(path.name for path in site.folder.iterdir()) == [f"{i}.h5" for i in range(6)]
    for i in range(6):
        check_ramp(site.folder / f"{i}.h5", 3, base=i)


def test_a_failure_in_the_background_reaches_all_ranks(cpu_site):
    message = cpu_site.run("hosting.c", 3, "failing_close")
    assert "rank 2" in message
    assert "out.h5" in message
    assert list(cpu_site.folder.iterdir()) == []
