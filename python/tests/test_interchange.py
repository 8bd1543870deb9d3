"""Tests with other libraries' arrays that need no real GPU."""

import importlib.util
import re
import sys

import pytest

import gpuwrite
from launching import ROOT, emulated_driver


def test_device_arrays_go_in_and_out_by_both_protocols(run):
    if importlib.util.find_spec("cupy"):
        pytest.skip("CuPy cannot use the emulator")
    run("emulated.py", **emulated_driver(), EMULATED_GPUS="2", CUDA_VISIBLE_DEVICES="0,1")


def test_asking_for_a_gpu_that_is_not_there_is_an_error(tmp_path, has_gpu):
    if has_gpu:
        pytest.skip("needs a machine without a GPU")
    gpuwrite.save(tmp_path / "a.h5", {"a": [1]})
    with pytest.raises(RuntimeError, match=r"GPU|CUDA"):
        gpuwrite.File(tmp_path / "a.h5")["a"].read(device="cuda")
    with pytest.raises(RuntimeError, match=r"GPU|CUDA"):
        gpuwrite.File(tmp_path / "b.h5", "w", device="cuda")


def test_a_fallback_to_the_cpu_is_not_taken_for_a_gpu(tmp_path, has_gpu, monkeypatch):
    if has_gpu:
        pytest.skip("needs a machine without a GPU")
    monkeypatch.setattr("gpuwrite._cuda.current_gpu", lambda: 0)
    monkeypatch.setattr("gpuwrite._devices._contexts", {})
    with gpuwrite.File(tmp_path / "a.h5", "w") as file:
        assert "no GPU is used" in file.device
    with pytest.raises(RuntimeError, match=r"GPU|CUDA"):
        gpuwrite.File(tmp_path / "b.h5", "w", device="cuda")


def test_tensors_are_taken_and_the_example_model_learns(run):
    python = sys.executable if importlib.util.find_spec("torch") else ROOT / ".tools/torch/bin/python"
    if python != sys.executable and not python.exists():
        pytest.skip("needs PyTorch")
    example = [ROOT / "examples/training/train.py", "waves.zarr", "--steps=64", "--size=16", "--batch=8"]
    printed = run("tensors.py", *example, "--epochs=4", python=python)
    losses = [float(loss) for loss in re.findall(r"loss (\S+)", printed)]
    assert len(losses) == 4 and losses[-1] < losses[0] / 3
