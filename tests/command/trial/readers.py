"""What netCDF, VTK and `gpuwrite info` must find in a file, given what h5py finds."""

import h5py
import numpy as np

from reference import check_figures, described

from .contents import FIXED, PARTICLES, is_only_a_dimension, read, same


def netcdf_dims(path, found, unread=()):
    """Returns each variable's dimensions in netCDF's own library, and checks its values against `found`."""
    import netCDF4

    dims = {}

    def visit(group):
        for name, variable in group.variables.items():
            key = f"{group.path}/{name}".strip("/")
            dims[key] = variable.dimensions
            if key in unread:
                continue
            # netCDF pads a dataset that is shorter than its unlimited dimension.
            own = variable[tuple(map(slice, found[key].shape))] if found[key].size else found[key]
            assert same(np.asarray(own), found[key]), key
        for inner in group.groups.values():
            visit(inner)

    with netCDF4.Dataset(path) as file:
        file.set_auto_maskandscale(False)
        visit(file)
    assert dims.keys() == {key for key in found if "@" not in key}
    return dims


def check_scales(path):
    """Checks that every axis has a scale that lists it, and that no scale lists anything else."""
    attached, listed = set(), set()

    def visit(_, item):
        if isinstance(item, h5py.Group):
            return
        if item.is_scale:
            assert "DIMENSION_LIST" not in item.attrs
            assert not is_only_a_dimension(item.attrs) or item.id.get_storage_size() == 0
            listed.update((item, file[user], axis) for user, axis in item.attrs.get("REFERENCE_LIST", ()))
        elif item.ndim:
            scales = [file[only] for [only] in item.attrs["DIMENSION_LIST"]]
            assert [scale.attrs["_Netcdf4Dimid"] for scale in scales] == [*item.attrs["_Netcdf4Coordinates"]]
            attached.update((scale, item, axis) for axis, scale in enumerate(scales))

    with h5py.File(path) as file:
        file.visititems(visit)
        assert attached == listed


def image_at(description, time=None):
    """Returns the times that VTK's reader offers, and its image at `time`."""
    from vtkmodules.vtkCommonExecutionModel import vtkStreamingDemandDrivenPipeline as Pipeline
    from vtkmodules.vtkIOHDF import vtkHDFReader

    reader = vtkHDFReader()
    reader.SetFileName(str(description))
    reader.UpdateInformation()
    times = list(reader.GetOutputInformation(0).Get(Pipeline.TIME_STEPS()) or ())
    assert reader.Update(0, None) if time is None else reader.UpdateTimeStep(time)
    return times, reader.GetOutputDataObject(0)


def check_statistics(path, datasets, found, fixed=True):
    """Checks the statistics of the committed steps, and with `fixed` those of the fixed datasets."""
    for name, listed in described(path).items():
        if name not in datasets:
            continue
        if datasets[name].kind == FIXED:
            if fixed:
                check_figures(listed["statistics"]["all"], found[name])
            continue
        steps = found[name]
        if datasets[name].kind == PARTICLES:
            ledgers = zip(found[f"{name}_offset"], found[f"{name}_count"], strict=False)
            steps = [found[name][offset : offset + count] for offset, count in ledgers]
        count = len(found["time"])
        for figures, values in zip(listed["statistics"]["steps"], steps[:count], strict=True):
            check_figures(figures, np.asarray(values))


def read_with(check):
    """Makes a `read` for which a file that fails `check(path, datasets, found)` cannot be read."""

    def read_and_check(path, datasets):
        found = read(path, datasets)
        try:
            if isinstance(found, dict):
                check(path, datasets, found)
        except (AssertionError, AttributeError, OSError, RuntimeError, KeyError) as error:
            return error
        return found

    return read_and_check
