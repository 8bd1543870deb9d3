"""The examples, copied out of the checkout and built against the installation."""

import re

import h5py
import numpy as np
import pytest

from installation import MPICXX, MPIFORT, Site, cuda_libraries, succeed, tool
from predicted import check_relative_error, predicted_arrays
from restarting import CONTAINERS, arrays, kill_after

RANKS = [1, pytest.param(3, marks=pytest.mark.every_mpi), 4]
# No axis is like another, or divides evenly.
SHAPE = (29, 37, 131)
SIZE = ["--size", "x".join(map(str, SHAPE))]


@pytest.mark.parametrize("ranks", RANKS)
def test_heat_in_c(installation, cpu_site, ranks):
    cpu_site.run(installation.example("c", "heat"), ranks, "out.h5")
    history = [np.where(np.arange(1009) % 50 < 25, 100.0, 0.0)]
    for _ in range(200):
        history.append(np.convolve(history[-1], [0.25, 0.5, 0.25], "same"))
    with h5py.File(cpu_site.output) as file:
        assert list(file["time"]) == [0, 100, 200]
        np.testing.assert_allclose(file["T"][()], history[::100], rtol=1e-12)


@pytest.mark.parametrize("name", CONTAINERS)
def test_heat_is_killed_restarts_on_other_ranks_and_ends_bit_for_bit(installation, cpu_site, name):
    heat = installation.example("c", "heat")
    times = kill_after(3, cpu_site, name, heat, 3, name, 10**12)
    cpu_site.run(heat, 2, name, 300)
    end = int(arrays(cpu_site.folder / name, "time")[0][-1])
    assert end >= times[-1] + 300
    cpu_site.run(heat, 1, "unbroken.h5", end)
    restarted, unbroken = (arrays(cpu_site.folder / path, "time", "T") for path in (name, "unbroken.h5"))
    assert list(restarted[0]) == list(range(0, end + 1, 100))
    assert restarted[1].tobytes() == unbroken[1].tobytes()
    assert unbroken[1][-1].tobytes() != unbroken[1][-2].tobytes()


@pytest.mark.parametrize("name", CONTAINERS)
def test_heat_restarts_from_the_predicted_steps_that_a_config_asks_for(installation, site, name):
    heat, device = installation.example("c", "heat"), site.variables["TEST_DEVICE"]
    settings = f'run.device = "{device}"\ncompression = {{ rel_error = 1e-3, predictor = true }}'
    (site.folder / "settings.toml").write_text(settings)
    site.variables["GPUWRITE_CONFIG"] = "settings.toml"
    site.run(heat, 3, name, 200)
    site.run(heat, 2, name, 200)
    (steps,) = predicted_arrays(site, name, "T")
    assert len(steps) == 5
    rod = np.where(np.arange(1009) % 50 < 25, 100.0, 0.0)
    for step in range(1, 5):
        # The second job starts from the stored values of step 2.
        rod = steps[2] if step == 3 else rod
        for _ in range(100):
            rod = np.convolve(rod, [0.25, 0.5, 0.25], "same")
        check_relative_error(steps[step], rod, 1e-3, slack=1e-10)


def check_wave(site):
    step, j, i = np.ogrid[0:4, 1:48, 1:62]
    height = np.sin(0.2 * i + 0.1 * j - step)
    with h5py.File(site.folder / "wave.h5") as file:
        np.testing.assert_allclose(file["height"][()], height, atol=1e-12)
        crests = np.argwhere(height >= 0.99)
        np.testing.assert_array_equal(file["crests"][()], crests[:, :0:-1] + 1)
        assert list(file["crests_count"]) == np.bincount(crests[:, 0]).tolist()
        assert [axis[0].name for axis in file["height"].dims] == ["/time", "/y", "/x"]
        assert list(file["height"].attrs["grid_spacing"]) == [0.1, 0.2]
    assert (site.folder / "wave.h5.vtkhdf").exists()


@pytest.mark.parametrize("ranks", RANKS)
def test_wave_in_fortran(installation, cpu_site, ranks):
    cpu_site.run(installation.example("fortran", "wave"), ranks)
    check_wave(cpu_site)


@pytest.mark.parametrize("module", ["installed", "compiled from source"])
def test_wave_builds_with_one_command(installation, cpu_site, module):
    installation.require_fortran()
    source = installation.copy_example("fortran", cpu_site.folder)
    if module == "installed":
        arguments = ["wave.f90", *installation.pkg_config("--cflags", "--libs", "gpuwrite-fortran")]
    else:
        own = [installation.prefix / "share/gpuwrite/fortran/gpuwrite.f90", "wave.f90"]
        strict = ["-std=f2018", "-Wall", "-Wextra", "-Werror", "-fcheck=bounds,pointer"]
        arguments = [*strict, *own, *installation.pkg_config("--libs", "gpuwrite")]
    succeed(MPIFORT, *arguments, cwd=source)
    cpu_site.run(source / "a.out", 2)
    check_wave(cpu_site)


@pytest.fixture
def gray_scott(installation):
    return installation.example("gray-scott", "gray-scott")


@pytest.fixture
def gpu_site(installation, tmp_path):
    return Site(installation, tmp_path, "gpu")


def test_gray_scott_builds_with_cmake_and_with_one_command(installation, cpu_site, gray_scott):
    source = installation.copy_example("gray-scott", cpu_site.folder)
    flags = [installation.include, *installation.libraries]
    succeed(tool("nvcc"), "-O3", "-ccbin", MPICXX, "main.cu", *flags, cwd=source, **cuda_libraries())
    for program in (gray_scott, source / "a.out"):
        result = cpu_site.attempt(program, 1, "--interval", "0")
        assert result.returncode == 2
        assert "usage: gray-scott" in result.stderr


def first_state():
    places = np.indices(SHAPE, np.uint32)
    noise = np.zeros(SHAPE, np.uint32)
    for place in places:
        noise = (noise + place + 1) * np.uint32(2654435761)
        noise ^= noise >> 15
    in_cube = (places % 24 < 10).all(axis=0)
    return np.where(in_cube, 0.5, 1) - noise % 1024 / 16384, np.where(in_cube, 0.25, 0)


def reference(iterations, start=None):
    """Returns u and v at each of these iterations, which count from the state `start` if there is one."""
    u, v = first_state() if start is None else start

    def laplacian(field):
        return sum(np.roll(field, by, axis) for axis in range(3) for by in (1, -1)) - 6 * field

    for iteration in range(max(iterations) + 1):
        if iteration in iterations:
            yield u, v
        reaction = u * v * v
        u = u + 0.1 * laplacian(u) - reaction + 0.03 * (1 - u)
        v = v + 0.05 * laplacian(v) + reaction - 0.09 * v


def check_gray_scott(path, iterations):
    with h5py.File(path) as file:
        assert list(file["time"]) == iterations
        assert [axis[0].name for axis in file["v"].dims] == ["/time", "/z", "/y", "/x"]
        steps = np.stack([file["u"], file["v"]], axis=1)
    np.testing.assert_allclose(steps, list(reference(iterations)), atol=1e-4)
    return steps


@pytest.mark.gpu
def test_gray_scott_matches_numpy_and_is_the_same_at_any_rank_count(gpu_site, gray_scott):
    results = set()
    # Only eight ranks split all three axes.
    for ranks in (1, 3, 4, 8):
        printed = gpu_site.run(gray_scott, ranks, *SIZE, "--iterations", 25, "--interval", 10)
        assert re.search(r"run time: .*\nheld on the host: .*\nheld on the stream: .*median of 4", printed)
        results.add(check_gray_scott(gpu_site.folder / "gray-scott.h5", [0, 10, 20, 25]).tobytes())
    assert len(results) == 1


@pytest.mark.gpu
@pytest.mark.parametrize("name", CONTAINERS)
def test_gray_scott_writes_predicted_steps_and_restarts_from_them(gpu_site, gray_scott, name):
    flags = [*SIZE, "--rel-error", 1e-3, "--predictor", "--interval", 10, "--iterations"]
    gpu_site.run(gray_scott, 4, "--output", name, *flags, 20)
    printed = gpu_site.run(gray_scott, 3, "--output", name, "--append", *flags, 40)
    assert "restarted from iteration 20" in printed
    assert "compressed on: cuda" in printed
    steps = np.stack(predicted_arrays(gpu_site, name, "u", "v"), axis=1)
    expected = [*reference([0, 10, 20]), *reference([10, 20], start=steps[2].astype("f8"))]
    # The first state has so few digits that rounding may leave it as it is.
    np.testing.assert_allclose(steps[0], expected[0], atol=1e-3)
    for found, wanted in zip(steps[1:], expected[1:], strict=True):
        for field in range(2):
            # The slack is for the solver's float32 against NumPy's float64.
            check_relative_error(found[field], wanted[field], 1e-3, slack=1e-5)

    gpu_site.run(gray_scott, 1, "--output", "alone.h5", *flags, 20)
    alone = np.stack(predicted_arrays(gpu_site, "alone.h5", "u", "v"), axis=1)
    assert alone.tobytes() == steps[:3].tobytes()


@pytest.mark.gpu
def test_gray_scott_without_output_writes_nothing(gpu_site, gray_scott):
    assert "run time" in gpu_site.run(gray_scott, 1, *SIZE, "--iterations", 5, "--no-output")
    assert list(gpu_site.folder.iterdir()) == []


@pytest.mark.gpu
def test_gray_scott_stops_at_a_signal_and_continues_at_another_rank_count(gpu_site, gray_scott):
    flags = [*SIZE, "--output", "out.h5", "--interval", 10**9]
    # The file gets its name when the first step is committed, and signals are caught by then.
    signaller = "(while [ ! -e out.h5 ] && kill -0 $$; do sleep 0.01; done; kill -USR1 $$)"
    shell = f'[ "$RANK" = 0 ] || {signaller} & exec "$@"'
    printed = gpu_site.run(gray_scott, 2, *flags, "--iterations", 10**9, shell=shell)
    stopped = int(re.search(r"stopped by a signal at iteration (\d+)", printed)[1])
    gpu_site.run(gray_scott, 3, *flags, "--iterations", stopped + 5, "--append")
    gpu_site.run(gray_scott, 1, *SIZE, "--iterations", stopped + 5, "--interval", stopped)
    with h5py.File(gpu_site.output) as file, h5py.File(gpu_site.folder / "gray-scott.h5") as unbroken:
        assert list(file["time"]) == [0, stopped, stopped + 5]
        np.testing.assert_array_equal(file["v"][:2], unbroken["v"][:2])
        np.testing.assert_array_equal(file["v"][-1], unbroken["v"][-1])


@pytest.mark.gpu
@pytest.mark.parametrize("name", CONTAINERS)
def test_gray_scott_is_killed_restarts_on_other_ranks_and_ends_bit_for_bit(gpu_site, gray_scott, name):
    flags = [*SIZE, "--interval", 10, "--iterations"]
    last = int(kill_after(3, gpu_site, name, gray_scott, 4, "--output", name, *flags, 10**9)[-1])
    end = 2 * last + 100
    printed = gpu_site.run(gray_scott, 3, "--output", name, "--append", *flags, end)
    # The restart first finishes any commit that the kill has cut short.
    assert last <= int(re.search(r"restarted from iteration (\d+)", printed)[1]) < end
    gpu_site.run(gray_scott, 1, "--output", "unbroken.h5", *flags, end)
    restarted, unbroken = (arrays(gpu_site.folder / path, "time", "u", "v") for path in (name, "unbroken.h5"))
    assert list(restarted[0]) == list(range(0, end + 1, 10))
    assert [array.tobytes() for array in restarted] == [array.tobytes() for array in unbroken]
    assert unbroken[2][-1].tobytes() != unbroken[2][-2].tobytes()
