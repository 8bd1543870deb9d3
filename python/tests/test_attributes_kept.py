"""The attributes that record dimensions never replace an attribute that the caller has set."""

import h5py
import pytest

import gpuwrite


@pytest.mark.parametrize("name", ["DIMENSION_LIST", "REFERENCE_LIST"])
def test_an_attribute_that_only_dimensions_write_is_refused(tmp_path, name):
    with gpuwrite.File(tmp_path / "a.h5", "w") as file:
        dataset = file.create_dataset("x", (4,), "f4")
        with pytest.raises(ValueError, match="written from the datasets' dims"):
            dataset.attrs[name] = "mine"
        assert name not in dataset.attrs


@pytest.mark.parametrize("reopens", [False, True])
@pytest.mark.parametrize("name", ["NAME", "CLASS"])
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


@pytest.mark.parametrize(
    ("owner", "name", "value"),
    [("a", "scale_factor", 2.0), ("a", "units", "degrees_north"), ("b", "coordinates", "a")],
)
def test_a_later_job_is_warned_of_an_attribute_that_would_have_spared(path, caplog, owner, name, value):
    gpuwrite.save(path, {"a": [[1.01, 5], [3, 2]], "b": [[1, 2], [3, 4]]}, keep_bits=3, sync=False)
    # The second job only sets again what the file has.
    for warnings in [1, 0]:
        caplog.clear()
        with gpuwrite.File(path, "a", sync=False) as file:
            file["a"].attrs["units"] = file["a"].attrs.get("units", "K")
            file[owner].attrs[name] = value
        assert caplog.text.count("an earlier job has written it with keep_bits = 3") == warnings
