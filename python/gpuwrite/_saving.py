"""`save` and `store`, which write a whole file in one call."""

import contextlib
import posixpath
from collections.abc import Iterator, Mapping
from typing import TYPE_CHECKING, Any, Literal, Unpack, get_args

import numpy as np

from . import _appending, _arrays, _devices
from ._assigning import is_same
from ._entry import Entry
from ._file import File, Files, Path
from ._reading import join
from ._spec import ROUNDINGS, Codec, Deflate, Effort, Options, axis_names, file_wide
from ._writing import writable

if TYPE_CHECKING:
    import dask.array

Mode = Literal["w", "x", "a"]
# So many of a dask array's first values are written early, so that the library can see whether it is an axis.
_AXIS_SAMPLE = 65536


class _FileFor(File):
    """A file that lists only some of an earlier job's objects, so that it need not describe the rest."""

    def __init__(self, paths: list[str], path: Path, mode: Mode, **settings: Any) -> None:
        self._only = paths
        super().__init__(path, mode, **settings)


@contextlib.contextmanager
def _all_or_nothing(
    path: Path, mode: Mode, entries: Mapping[str, Entry], device: object, **settings: Any
) -> Iterator[File]:
    """Opens a file on the arrays' GPU. After a failure, nothing is committed."""
    arrays = [entry.values for entry in entries.values()]
    if device == "auto":
        gpus = map(_arrays.gpu_holding, arrays)
        device = next((_devices.name_of(gpu) for gpu in gpus if gpu is not None), device)
    if device == "auto" and any(map(_arrays.is_dask, arrays)):
        from ._dask.storing import cluster

        # On a cluster the workers compress, so this process leaves the GPU's memory to them.
        device = "cpu" if cluster() else device
    # An exception that leaves this block discards the file.
    with _FileFor(list(entries), path, mode, device=device, **settings) as file:
        yield file


def _add_options(name: str, entry: Entry, given: Options) -> None:
    """Fails for options that contradict the way in which an xarray variable has been encoded."""
    own_dims, dims = axis_names(entry.options.get("dims")) or (), axis_names(given.get("dims")) or ()
    if any(dim != own and dim in own_dims for own, dim in zip(own_dims, dims, strict=False)):
        raise ValueError(f'"{name}" has the dimensions {own_dims}, not {dims}; transpose or rename it')
    own_fill = entry.options.get("fill_value")
    has_missing_value = own_fill is not None and not is_same(own_fill, np.nan)
    if has_missing_value and not is_same(own_fill, given.get("fill_value", own_fill)):
        raise ValueError(f'"{name}" marks missing values with {own_fill}; change that in its .encoding')
    entry.options = {**entry.options, **given}


def _define(file: File, path: str, entry: Entry, rounding: Options) -> None:
    """Adds or finds the entry's dataset. `rounding` is the setting for the whole file."""
    options = entry.options.copy()
    if not options.keys() & {*ROUNDINGS, "exact"}:
        options.update(Options(exact=True) if entry.is_exact else rounding)
    is_there = file._access.is_dataset(path)
    if is_there and file[path].fill_value is None and is_same(options.get("fill_value"), np.nan):
        # NaN reads as missing without being the fill value.
        del options["fill_value"]
    shape, dtype = _arrays.shape_and_type(entry.values)
    dataset = file.create_dataset(path, shape, dtype, blocks=_arrays.dask_blocks(entry.values), **options)
    dataset.attrs.update(entry.attributes)


def _write(file: File, entries: dict[str, Entry], rounding: Options, retries: int = 0) -> None:
    """Defines all datasets and then writes them, since one's attributes may exempt another from rounding."""
    if file.mode == "a" and any(path in file for path in entries):
        # The file is opened a second time, because a read through `file` would make a commit.
        with File(file._access.path) as before:
            for path, attributes in _appending.reconcile(before, entries).items():
                file[path].attrs.update(attributes)
    for path, entry in entries.items():
        _define(file, path, entry, rounding)
    eager: list[tuple[str, Any, Any]] = []
    lazy = []
    for path, entry in entries.items():
        values = entry.values
        if not _arrays.is_dask(values):
            eager.append((path, ..., _arrays.Stored(values)))
            continue
        lazy.append((path, ..., _arrays.Stored(values)))
        if rounding and values.dtype.kind == "f" and sum(length > 1 for length in values.shape) == 1:
            start = tuple(slice(_AXIS_SAMPLE) for _ in values.shape)
            eager.append((path, start, _arrays.Stored(values[start].compute())))
    file.write(eager)
    if lazy:
        from ._dask.storing import store_all

        store_all(writable(file._access), lazy, retries)


def save(
    path: Path,
    arrays: Mapping[Any, Any],
    *,
    mode: Mode = "w",
    attrs: Mapping[str, Any] | None = None,
    keep_bits: int | None = None,
    abs_error: float | None = None,
    rel_error: float | None = None,
    exact: bool = False,
    codec: Codec = "deflate",
    effort: Effort = "normal",
    predictor: bool = False,
    options: Mapping[str, Options] | None = None,
    device: object = "auto",
    memory: int | None = None,
    host_memory: int | None = 0,
    sync: bool = True,
    files: Files = 1,
) -> None:
    """Writes arrays to an HDF5, netCDF-4 (`.nc`) or Zarr (`.zarr`) file.

    If the call fails, the file is as it was before.

    Args:
        arrays: NumPy, CuPy, PyTorch, JAX or dask arrays by name; or an `xarray.Dataset`, which is
            encoded by the CF conventions as `to_netcdf` would. A value that its variable's `encoding`
            cannot hold is an error.
        mode: See `File`. In mode "a", a coordinate that the file's other variables use must equal the file's.
        attrs: The file's attributes.
        keep_bits, abs_error, rel_error: The rounding of the file's floats, which spares coordinates, dates,
            packed variables, missing values and valid ranges. The default is lossless. `rel_error` is a
            share of each array's own range, so a dask array is computed twice.
        codec, effort, predictor: See `Group.create_dataset`.
        options: The options of `Group.create_dataset` for single datasets, by their names.
        host_memory: See `File`. The default is 0, since the call waits for storage anyway.
        exact, device, memory, sync, files: See `File`.
    """
    if not isinstance(arrays, Mapping):
        raise TypeError(f'save takes arrays by name, as {{"T": array}}, not a {type(arrays).__name__}')
    if _arrays.is_from("xarray", "DataTree", arrays):
        raise TypeError("save takes one xarray.Dataset, not a DataTree; pass a node's to_dataset()")
    if any(map(_arrays.is_labelled, arrays.values())) or _arrays.is_from("xarray", "Dataset", arrays):
        from ._xarray.encoding import encode

        contents, file_attrs = encode(arrays)
    else:
        contents, file_attrs = {name: Entry(array) for name, array in arrays.items()}, {}
    options = options or {}
    if unknown := options.keys() - contents.keys():
        raise KeyError(f"there are options for {min(unknown)!r}, but no such array")
    rounding = file_wide(keep_bits, abs_error, rel_error)
    if rounding or any(own.get("keep_bits") for own in options.values()):
        # The library records the new rounding in a variable of this name.
        contents.pop("quantization_info", None)
    entries: dict[str, Entry] = {}
    for name, entry in contents.items():
        own = options.get(name, {})
        # As in a config, an array's own codec or predictor overrides both of the file's.
        shared = Options(codec=codec, effort=effort, predictor=predictor)
        if own.get("predictor"):
            shared["codec"] = "deflate"
        elif own.get("codec", "deflate") not in get_args(Deflate):
            shared["predictor"] = False
        _add_options(name, entry, {**shared, **own})
        if entries.setdefault(join("", name), entry) is not entry:
            raise ValueError(f"two of the arrays have the path {name!r}")

    with _all_or_nothing(
        path,
        mode,
        entries,
        device,
        memory=memory,
        host_memory=host_memory,
        sync=sync,
        exact=exact,
        files=files,
    ) as file:
        if "coordinates" in file_attrs and "coordinates" in file.attrs:
            # xarray lists here the coordinates that no variable names.
            names = f"{file.attrs['coordinates']} {file_attrs['coordinates']}".split()
            file_attrs["coordinates"] = " ".join(dict.fromkeys(names))
        file.attrs.update({**file_attrs, **(attrs or {})})
        _write(file, entries, rounding)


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
    host_memory: int | None = 0,
    sync: bool = True,
    files: Files = 1,
    **options: Unpack[Options],
) -> None:
    """Computes a dask array into a dataset. If the call fails, the file is as it was before.

    Each block is compressed where it is computed, and need not line up with the chunks. Under
    `dask.distributed` the workers send the compressed bytes to this process, which alone writes.
    Without a client the tasks run on threads. With `rel_error` the array is computed twice, because its
    range must be known before any block is rounded.

    Args:
        array: A dask array, or an `xarray.DataArray` that holds one. A DataArray is stored as by `save`, with
            its attributes and coordinates. With rounding or a `fill_value`, it is not packed.
        mode: See `File`. The default keeps the other datasets of a file that exists.
        attrs: The dataset's attributes, in addition to a DataArray's own.
        retries: How often a cluster tries a failed task again.
        host_memory: See `save`.
        device, memory, sync, files: See `File`.
        options: See `Group.create_dataset`.
    """
    if not _arrays.is_dask(_arrays.unwrap(array)):
        kind = type(_arrays.unwrap(array)).__name__
        raise TypeError(f"store takes a dask array; for a {kind} use gpuwrite.save")
    group, base = posixpath.split(join("", name))
    if _arrays.is_labelled(array):
        from ._xarray.encoding import encode_array

        contents = encode_array(array, base, attrs or {}, options)
    else:
        contents = {base: Entry(array, attributes=dict(attrs or {}))}
    given: Any = {key: value for key, value in options.items() if value is not None}
    _add_options(name, contents[base], given)
    entries = {join(group, own_name): entry for own_name, entry in contents.items()}
    with _all_or_nothing(
        path, mode, entries, device, memory=memory, host_memory=host_memory, sync=sync, files=files
    ) as file:
        _write(file, entries, Options(), retries)
