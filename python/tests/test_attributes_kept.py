"""Dimensions never take an attribute from the caller."""

import h5py
import pytest

import gpuwrite


@pytest.mark.parametrize("reopens", [False, True])
@pytest.mark.parametrize("name", ["NAME", "CLASS", "DIMENSION_LIST", "REFERENCE_LIST"])
def test_a_dimension_that_would_replace_an_attribute_is_refused(tmp_path, name, reopens):
    file = gpuwrite.File(tmp_path / "a.h5", "w")
    file.create_dataset("x", (4,), "f4").attrs[name] = "mine"
    if reopens:
        file.close()
        file = gpuwrite.File(tmp_path / "a.h5", "a")
    with file:
        with pytest.raises(ValueError, match="attribute"):
            file.create_dataset("T", (4,), "f4", dims=("x",))
        steps = file.create_dataset("u", (4,), "f4", kind="steps")
        with file.step(0.0) as step:
            steps[step] = 1
    with h5py.File(tmp_path / "a.h5") as found:
        assert found["x"].attrs[name] == "mine"
        assert "T" not in found
        assert found["u"][...].tolist() == [[1] * 4]
