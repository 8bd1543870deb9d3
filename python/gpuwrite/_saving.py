"""Whole files in one call."""

import contextlib
import posixpath
from collections.abc import Iterator, Mapping
from typing import TYPE_CHECKING, Any, Literal, Unpack

from . import _arrays, _devices, _meaning
from ._dataset import Dataset
from ._file import File, Path
from ._meaning import Labels
from ._reading import join
from ._spec import Codec, Effort, Options, axis_names

if TYPE_CHECKING:
    import dask.array

Mode = Literal["w", "x", "a"]
_DECODING = ["scale_factor", "add_offset", "missing_value", "_Unsigned"]


@contextlib.contextmanager
def _all_or_nothing(
    path: Path, mode: Mode, arrays: list[Any], device: object, **settings: Any
) -> Iterator[File]:
    """A file on the arrays' GPU, of which nothing is committed after a failure."""
    if device == "auto":
        gpus = map(_arrays.gpu_holding, arrays)
        device = next((_devices.name_of(gpu) for gpu in gpus if gpu is not None), device)
    if device == "auto" and any(map(_arrays.is_dask, arrays)):
        from ._dask.storing import cluster

        # The workers compress, and need the GPU's memory.
        device = "cpu" if cluster() else device
    file = File(path, mode, device=device, **settings)
    writing = file._access.writing()
    try:
        yield file
    except BaseException as failure:
        writing.close(failure, keep=False)
        raise
    file.close()


def _coordinates(file: File, added: Mapping[str, tuple[Options, Mapping[str, Any]]]) -> set[str]:
    """Their paths, among what the file has and what is about to be added."""
    access, objects = file._access, {}
    for path in ["", *access.paths()]:
        group, dims = (posixpath.dirname(path), file[path].dims) if access.is_dataset(path) else (path, ())
        objects[path] = Labels(group, dims, access.attributes(path))
    for name, (options, attributes) in added.items():
        path, dims = join("", name), axis_names(options.get("dims")) or ()
        objects[path] = Labels(posixpath.dirname(path), dims, attributes)
    return _meaning.coordinates(objects)


def _describe(dataset: Dataset, attributes: Mapping[str, Any]) -> None:
    """Sets the attributes of a dataset all of whose values are about to be written."""
    if left := [name for name in _DECODING if name in dataset.attrs and name not in attributes]:
        raise ValueError(
            f'the file has dataset "{dataset._path}" with the attribute {left[0]}, by which readers would '
            "decode the new values too; set it again, or write a new file"
        )
    rounding = dataset._access.spec(dataset._path).rounding
    dataset.attrs.update(_meaning.after_rounding(attributes, *rounding))


def save(
    path: Path,
    arrays: Mapping[Any, Any],
    *,
    mode: Mode = "w",
    attrs: Mapping[str, Any] | None = None,
    keep_bits: int | None = None,
    abs_error: float | None = None,
    codec: Codec = "deflate",
    effort: Effort = "normal",
    options: Mapping[str, Options] | None = None,
    device: object = "auto",
    memory: int | None = None,
    sync: bool = True,
) -> None:
    """Writes arrays to an HDF5, netCDF-4 (`.nc`) or Zarr (`.zarr`) file. If it fails, the file is as it was.

    Args:
        arrays: NumPy, CuPy, PyTorch, JAX or dask arrays by name; or an `xarray.Dataset`, which is
            encoded by the CF conventions as `to_netcdf` would.
        attrs: The file's attributes.
        keep_bits, abs_error: Rounding for all floats but coordinates, as `gpuwrite convert` knows them,
            and variables whose meaning it could change, such as dates. The default is lossless.
        codec, effort: As for `Group.create_dataset`.
        options: What `Group.create_dataset` takes, for single datasets by name.
        mode, device, memory, sync: As for `File`.
    """
    if not isinstance(arrays, Mapping):
        raise TypeError(f'save takes arrays by name, as {{"T": array}}, not a {type(arrays).__name__}')
    if _arrays.is_from("xarray", "DataTree", arrays):
        raise TypeError("save takes one xarray.Dataset, not a DataTree; pass a node's to_dataset()")
    if any(map(_arrays.is_labelled, arrays.values())) or _arrays.is_from("xarray", "Dataset", arrays):
        from ._xarray.encoding import encode

        contents, file_attrs = encode(arrays, keep_bits, abs_error)
    else:
        contents, file_attrs = {name: (array, Options(), {}, False) for name, array in arrays.items()}, {}
    options = options or {}
    if unknown := options.keys() - contents.keys():
        raise KeyError(f"there are options for {min(unknown)!r}, but no such array")
    if keep_bits or abs_error or any(own.get("keep_bits") for own in options.values()):
        # The file gets its own.
        contents.pop("quantization_info", None)

    values = {name: entry[0] for name, entry in contents.items()}
    with _all_or_nothing(path, mode, [*values.values()], device, memory=memory, sync=sync) as file:
        file.attrs.update({**file_attrs, **(attrs or {})})
        added = {name: (own | options.get(name, {}), its) for name, (_, own, its, _) in contents.items()}
        coordinates, lazy = _coordinates(file, added), []
        for name, (array, own, attributes, is_exact) in contents.items():
            shape, dtype = _arrays.shape_and_type(array)
            chosen: Options = {"codec": codec, "effort": effort, **own, **options.get(name, {})}
            is_exact |= join("", name) in coordinates
            if dtype.kind in "fc" and not is_exact and not chosen.keys() & {"keep_bits", "abs_error"}:
                chosen.update({"keep_bits": keep_bits, "abs_error": abs_error})
            dataset = file.create_dataset(name, shape, dtype, blocks=_arrays.dask_blocks(array), **chosen)
            _describe(dataset, attributes)
            if _arrays.is_dask(array):
                lazy.append((dataset._path, ..., values.pop(name)))
        file.write(values)
        if lazy:
            from ._dask.storing import store_all

            store_all(file._access.writing(), lazy)


def store(
    array: "dask.array.Array",
    path: Path,
    name: str,
    *,
    mode: Mode = "a",
    attrs: Mapping[str, Any] | None = None,
    retries: int = 0,
    device: object = "auto",
    memory: int | None = None,
    sync: bool = True,
    **options: Unpack[Options],
) -> None:
    """Computes a dask array into a dataset. If it fails, the file is as it was.

    Each block is compressed where it is computed, and need not line up with the chunks. Under
    `dask.distributed` the workers send the compressed bytes to this process, which alone writes.
    Without a client the tasks run on threads.

    Args:
        array: Or an `xarray.DataArray` of one, which gives its `dims`. `save` takes coordinates too.
        mode: As for `File`. The default keeps the other datasets of a file that exists.
        attrs: The dataset's attributes.
        retries: How often a cluster tries a failed task again.
        device, memory, sync: As for `File`.
        options: As for `Group.create_dataset`.
    """
    from ._dask.storing import store_all

    if _arrays.is_labelled(array):
        options.setdefault("dims", array.dims)
    array = _arrays.unwrap(array)
    if not _arrays.is_dask(array):
        raise TypeError(f"store takes a dask array; for a {type(array).__name__} use gpuwrite.save")
    shape, dtype = _arrays.shape_and_type(array)
    with _all_or_nothing(path, mode, [array], device, memory=memory, sync=sync) as file:
        dataset = file.create_dataset(name, shape, dtype, blocks=_arrays.dask_blocks(array), **options)
        _describe(dataset, attrs or {})
        store_all(file._access.writing(), [(dataset._path, ..., array)], retries)
