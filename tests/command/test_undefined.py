"""The warning about datasets that a job leaves undefined when it appends steps."""

import re

import h5py


def test_only_datasets_that_can_be_defined_are_missed(cpu_job):
    cpu_job.tables["output"]["mode"] = "append"
    cpu_job.add("u", generate="turbulence", shape=[4], steps=1)
    cpu_job.run(1)
    with h5py.File(cpu_job.output, "a") as file:
        file["also_time"] = file["time"]
        # A count without its particles may be a copy that the user has made, so it is left alone.
        file.create_dataset("p_count", data=[2], maxshape=[None])
        file.id.set_comment(b"p_count", b"gpuwrite ledger")
    cpu_job.datasets.clear()
    cpu_job.add("v", generate="turbulence", shape=[4], steps=1)
    assert re.findall(r'"(\w+)" of the file has not been defined', cpu_job.run(1).stderr) == ["u"]
    with h5py.File(cpu_job.output) as file:
        assert list(file["p_count"]) == [2]
