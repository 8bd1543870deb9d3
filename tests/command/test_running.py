"""Devices, memory, what is printed, and failures while a job runs."""

import json
import os
import pty
import subprocess
from contextlib import suppress

import h5py
import numpy as np
import pytest

NOISE = np.random.default_rng(0).integers(0, 2**32, (96, 256, 256), dtype="u4")


def test_auto_says_what_it_took_and_cuda_never_falls_back(cpu_job):
    job = cpu_job
    job.environment["CUDA_VISIBLE_DEVICES"] = ""
    job.add("x", np.ones(10))
    job.tables["run"]["device"] = "cuda"
    assert 'device = "cuda" needs a GPU' in job.fail()

    job.tables["run"]["device"] = "auto"
    job.tables["output"]["mode"] = "overwrite"
    summary = job.write(2)
    assert summary["device"] == "cpu"
    assert "no GPU is used" in summary["device_detail"]
    job.emulate()
    assert job.write(2)["device"] == "cuda"


def test_ranks_take_the_visible_gpus_in_turn(cpu_job):
    cpu_job.emulate(EMULATED_GPUS="3")
    cpu_job.tables["run"]["device"] = "cuda"
    cpu_job.add("x", np.ones(10))
    assert cpu_job.write(4)["device_detail"] == " and ".join(f"cuda (emulator {gpu})" for gpu in range(3))


def test_an_array_larger_than_the_free_gpu_memory_goes_in_batches(cpu_job):
    cpu_job.emulate(EMULATED_FREE_BYTES=str(8 << 20))
    cpu_job.tables["run"]["device"] = "cuda"
    cpu_job.add("x", NOISE)
    cpu_job.write(1)


def test_host_memory_does_not_grow_with_the_array(cpu_job):
    def peak(rows):
        with open(cpu_job.folder / "large.bin", "wb") as file:
            for _ in range(rows // 96):
                file.write(NOISE.tobytes())
        cpu_job.datasets[0]["shape"] = [rows, 256, 256]
        cpu_job.save()
        process = subprocess.Popen(cpu_job.command(["-q", cpu_job.config], 1), env=cpu_job.environment)
        _, status, usage = os.wait4(process.pid, 0)
        assert status == 0
        return usage.ru_maxrss << 10

    cpu_job.tables["output"]["mode"] = "overwrite"
    cpu_job.tables["run"]["memory"] = "16 MiB"
    cpu_job.add("x", input="large.bin", dtype="uint32", chunks=[1, 256, 256])
    assert peak(16 * 96) < peak(96) + (16 << 20)


def test_cpu_threads_follow_the_affinity(cpu_job):
    cpu_job.add("x", np.ones(10))
    core = min(os.sched_getaffinity(0))
    assert (
        cpu_job.write(None, shell=f'taskset -c {core} "$@"')["device_detail"] == "cpu (threads per rank: 1)"
    )


def test_create_refuses_an_existing_file_and_overwrite_replaces_it(cpu_job):
    cpu_job.output.write_text("precious")
    cpu_job.add("x", np.ones(10))
    assert 'set mode = "overwrite"' in cpu_job.fail()
    cpu_job.tables["output"]["mode"] = "overwrite"
    cpu_job.write(3)


def test_overwriting_through_a_link_replaces_its_target(cpu_job):
    cpu_job.output.symlink_to("elsewhere.h5")
    cpu_job.add("x", np.ones(10))
    cpu_job.write(2)
    assert cpu_job.output.is_symlink()


@pytest.mark.parametrize(
    ("path", "words"),
    [
        ("absent/out.h5", "directory does not exist"),
        (".", "is a directory"),
        ("input0.npy", "both an input and the output"),
    ],
)
def test_a_bad_output_path_is_refused(cpu_job, path, words):
    cpu_job.add("x", np.ones(10))
    cpu_job.tables["output"].update(path=path, mode="overwrite")
    assert words in cpu_job.fail()


@pytest.mark.parametrize(("rank", "io"), [(0, "pwrite"), (2, "pwrite"), (0, "mpi-io")])
@pytest.mark.every_mpi
def test_a_write_that_fails_on_one_rank_keeps_the_old_file(job, rank, io):
    job.output.write_text("precious")
    job.tables["output"].update(mode="overwrite", io=io)
    job.tables["run"]["memory"] = "16 MiB"
    job.add("x", NOISE)
    # The limit is in blocks of 512 bytes. It is enough for MPI's own files, but not for the output.
    message = job.fail(before=f'[ "$RANK" != {rank} ] || ulimit -f 20000')
    assert "out.h5: cannot " in message
    assert "File too large" in message
    assert rank == 0 or message.startswith("rank 2: ")


@pytest.mark.parametrize("io", ["pwrite", "mpi-io"])
def test_a_full_disk_is_an_error(cpu_job, io):
    disk = cpu_job.folder / "disk"
    disk.mkdir()
    if subprocess.run(
        ["mount", "-t", "tmpfs", "-o", "size=10m", "tmpfs", disk], capture_output=True
    ).returncode:
        pytest.skip("needs the right to mount a small file system")
    try:
        cpu_job.tables["output"].update(path="disk/out.h5", io=io)
        cpu_job.add("x", NOISE)
        assert "No space left on device" in cpu_job.fail()
        assert not list(disk.iterdir())
    finally:
        subprocess.run(["umount", disk], check=True)


def test_an_input_that_is_damaged_in_one_ranks_part(job):
    with h5py.File(job.folder / "in.h5", "w") as file:
        dataset = file.create_dataset("x", data=NOISE[:6], chunks=(1, 256, 256), compression="gzip")
        last = dataset.id.get_chunk_info(5).byte_offset
    with open(job.folder / "in.h5", "r+b") as file:
        file.seek(last + 1000)
        file.write(b"damage")
    job.add("fine", np.ones(10))
    job.add("x", input="in.h5", variable="x")
    assert job.fail().startswith('rank 2: dataset "x": ')


def test_an_input_that_one_rank_cannot_see(cpu_job):
    cpu_job.add("x", np.ones(10))
    cpu_job.save()
    elsewhere = f'cd {cpu_job.folder}; [ "$RANK" != 1 ] || cd /'
    cpu_job.config = "config.toml"
    assert cpu_job.fail(save=False, before=elsewhere).startswith(
        'rank 1: dataset "x": input0.npy: cannot read'
    )


@pytest.mark.every_mpi
def test_the_launcher_of_another_mpi_is_noticed(cpu_job):
    cpu_job.add("x", np.ones(10))
    cpu_job.save()
    is_open_mpi = "Open MPI" in cpu_job.start(["doctor"], None).stdout
    cpu_job.environment["PMI_SIZE" if is_open_mpi else "OMPI_COMM_WORLD_SIZE"] = "4"
    result = cpu_job.start([cpu_job.config], None)
    assert result.returncode == 1
    assert "the launcher started 4 processes" in result.stderr
    assert not cpu_job.output.exists()


def test_a_log_gets_plain_lines_and_a_summary(cpu_job):
    cpu_job.environment["TERM"] = "xterm"
    cpu_job.add("x", NOISE[:8])
    result = cpu_job.run(3)
    assert "gpuwrite: 100%  2.0 MiB of 2.0 MiB  x\n" in result.stderr
    assert "\x1b" not in result.stderr
    for words in ("device    cpu", "2.0 MiB in", "ratio 1.00", "load ", "compress ", "transfer ", "write "):
        assert result.stdout.count(words) >= 1
    assert result.stdout.count("wrote") == 1


@pytest.mark.parametrize("ranks", [None, 2])
def test_a_terminal_gets_a_bar(cpu_job, ranks):
    cpu_job.environment["TERM"] = "xterm"
    cpu_job.add("x", NOISE)
    cpu_job.save()
    ours, theirs = pty.openpty()
    command = cpu_job.command([cpu_job.config], ranks)
    process = subprocess.Popen(
        command, env=cpu_job.environment, stdin=subprocess.DEVNULL, stdout=theirs, stderr=theirs
    )
    os.close(theirs)
    shown = b""
    with suppress(OSError):
        while part := os.read(ours, 4096):
            shown += part
    assert process.wait() == 0
    assert "░".encode() in shown or "█".encode() in shown
    assert b"100%  24.0 MiB" not in shown


def test_a_dry_run_shows_the_plan_and_needs_no_gpu(cpu_job):
    cpu_job.tables["run"].update(device="cuda", memory="64 MiB")
    cpu_job.add("x", generate="turbulence", shape=[6, 512, 512])
    shown = cpu_job.run(3, "--dry-run").stdout
    for words in ("12 of [1, 256, 512]", "slab of rank 2: [4:6, 0:512, 0:512]", "64.0 MiB a rank"):
        assert words in shown
    plan = json.loads(cpu_job.run(3, "--dry-run", "--json").stdout)
    assert plan["datasets"][0]["slabs"][1] == [{"start": [2, 0, 0], "shape": [2, 512, 512]}]
    assert list(cpu_job.folder.iterdir()) == [cpu_job.config]


def test_doctor_reports_mpi_gpu_and_build(cpu_job):
    topics = [line.split()[0] for line in cpu_job.start(["doctor"], None).stdout.splitlines()]
    assert {"gpuwrite", "HDF5", "MPI", "kernels", "driver", "auto"} <= set(topics)
