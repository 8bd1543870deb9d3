"""Turns an assigned array into the numbers to store, so that readers get the values that the caller gave.

A plain array is taken by position, and holds the numbers to store, as in h5py. An xarray object says
more: which axis is which, and whether its values are decoded.
"""

import posixpath
import re
import sys
from collections.abc import Callable, Mapping, Sequence
from typing import Any, cast

import numpy as np

from . import _arrays
from ._attribute_values import FILL_VALUE
from ._gpuwrite import SCALING_ATTRIBUTES, SPARED_VALUE_ATTRIBUTES
from ._selection import Axis
from ._spec import InternalOptions, Options, Spec, axis_names, roundings_in

# CF's readers turn stored numbers into other values by these attributes.
SCALING = SCALING_ATTRIBUTES
PACKING = [*SCALING, "_Unsigned"]
MISSING = [FILL_VALUE, "missing_value"]
VALID = ["valid_min", "valid_max", "valid_range"]
TIME_UNITS = ["units", "calendar"]
_CALENDAR_ALIASES = {"gregorian": "standard", "365_day": "noleap", "366_day": "all_leap"}

Dims = Sequence[str | None]


def is_same(first: Any, second: Any) -> bool:
    """Compares two attributes. A file may give text back as bytes, and a number as a list of one."""
    a, b = np.ravel(first), np.ravel(second)
    if a.dtype.kind in "biufc" and b.dtype.kind in "biufc":
        if np.float32 in (a.dtype, b.dtype):
            a, b = a.astype(np.float32), b.astype(np.float32)
        return np.array_equal(a, b, equal_nan=True)
    return np.array_equal(a.astype(str), b.astype(str))


def holds_dates(attributes: Mapping[str, Any]) -> bool:
    return " since " in str(attributes.get("units"))


def _calendar(attributes: Mapping[str, Any]) -> str:
    """Returns the canonical name of the attributes' calendar. CF's default is the standard calendar."""
    name = str(np.ravel(attributes.get("calendar", "standard")).astype(str)[0]).lower()
    year = re.search(r" since (\d+)", str(attributes.get("units")))
    if name == "proleptic_gregorian" and year and int(year[1]) > 1582:
        # The two calendars differ only before the Gregorian reform.
        return "standard"
    return _CALENDAR_ALIASES.get(name, name)


def _first_labelled(values: Any) -> Any:
    """Returns the first xarray object in `values`, which may be one or be nested lists, or else None."""
    if not isinstance(values, list | tuple):
        return values if _arrays.is_labelled(values) else None
    if "xarray" not in sys.modules or set(map(type, values)) <= {bool, int, float, complex}:
        return None
    return next((found for found in map(_first_labelled, values) if found is not None), None)


def _each_array(function: Callable[[Any, Dims], Any], values: Any, dims: Dims) -> Any:
    """Calls `function` with `values` and `dims`, or with each item of a list that has xarray objects."""
    if not isinstance(values, list | tuple) or _first_labelled(values) is None:
        return function(values, dims)
    # NumPy's broadcasting pairs the axes of `values` with the last of `dims`. The items lack the first axis.
    inner = dims[max(0, len(dims) - _axis_count(values) + 1) :]
    return [_each_array(function, item, inner) for item in values]


def _axis_count(values: Any) -> int:
    return 1 + _axis_count(values[0]) if isinstance(values, list | tuple) and values else np.ndim(values)


def _in_order(array: Any, dims: Dims, dataset: str) -> Any:
    """Transposes an `xarray.Variable` to the selection's axes, which `dims` names."""
    names = [posixpath.basename(dim or "") for dim in dims]
    # NumPy's broadcasting pairs the last axes.
    pairs = zip(reversed(array.dims), [*reversed(names), *[None] * array.ndim], strict=False)
    if all(own == name or own not in names for own, name in pairs):
        return array
    if set(array.dims) <= set(names) and len(set(names)) == len(names):
        return array.set_dims(names)
    raise ValueError(
        f'the array has the dimensions {array.dims}, but this part of dataset "{dataset}" has '
        f"{tuple(dims)}; rename or transpose the array"
    )


def _check_coded_alike(own: Mapping[str, Any], attributes: Mapping[str, Any], dataset: str) -> None:
    """Fails if an array is still encoded, and the dataset's attributes would decode it differently."""
    names = [*PACKING] if own.keys() & PACKING else []
    if holds_dates(own) and holds_dates(attributes):
        names.append("units")
        if _calendar(own) != _calendar(attributes):
            raise ValueError(
                f'the array\'s calendar is {_calendar(own)}, but that of dataset "{dataset}" is '
                f"{_calendar(attributes)}; convert the dates, or give both the same calendar attribute"
            )
    for name in names:
        if not is_same(own.get(name), attributes.get(name)):
            raise ValueError(
                f'the array\'s {name} is {own.get(name)!r}, but that of dataset "{dataset}" is '
                f"{attributes.get(name)!r}; decode the array, or first give the dataset the same attributes"
            )
    for name in own.keys() & MISSING:
        missing_values = [value for key in MISSING for value in np.ravel(attributes.get(key, []))]
        for value in np.ravel(own[name]):
            if value == value and not any(is_same(value, known) for known in missing_values):
                raise ValueError(
                    f'the array marks missing values with {value}, which dataset "{dataset}" would take for '
                    f"a value; decode the array, or first give the dataset the same {name}"
                )


def _is_scaled(attributes: Mapping[str, Any]) -> bool:
    scale, offset = attributes.get("scale_factor"), attributes.get("add_offset")
    return not (scale is None or is_same(scale, 1)) or not (offset is None or is_same(offset, 0))


def _check_plain(array: Any, spec: Spec) -> None:
    """A packed dataset takes plain numbers only as an array of integers, and only if it has integers."""
    shape, given = _arrays.shape_and_type(array)
    has_integers = spec.known_dtype().kind in "iu" and given.kind in "biu" and not isinstance(array, int)
    if not has_integers and 0 not in shape:
        raise ValueError(
            f'dataset "{spec.name}" is packed, so the numbers could be meant as decoded or as stored values; '
            "assign an xarray.DataArray of floats to have it packed, or gpuwrite.Stored(numbers)"
        )


def _in_order_of_data(variable: Any, dims: Dims) -> Any:
    """Works like `_in_order` for a dataset without `dims`. An array that does not match is left as it is."""
    own = set(variable.dims)
    # xarray makes up the names dim_0, dim_1 and so on, which do not say where a smaller array belongs.
    is_unnamed = all(str(dim).startswith("dim_") for dim in own)
    if own <= set(dims) and len(set(dims)) == len(dims) and (len(own) == len(dims) or not is_unnamed):
        return _in_order(variable, dims, "")
    return variable


def _numbers_of(array: Any, dims: Dims, spec: Spec, attributes: Mapping[str, Any]) -> Any:
    """Returns the numbers to store for one array, in the order of `dims`."""
    if not _arrays.is_labelled(array):
        if _is_scaled(attributes):
            _check_plain(array, spec)
        return array

    variable, dtype = getattr(array, "variable", array), spec.known_dtype()
    variable = _in_order(variable, dims, spec.name) if spec.dims else _in_order_of_data(variable, dims)
    _check_coded_alike(variable.attrs, attributes, spec.name)
    is_packed = _is_scaled(attributes) or "_Unsigned" in attributes
    if variable.attrs.keys() & PACKING or variable.size == 0:
        return variable.data
    if variable.dtype.kind in "biu" and _is_scaled(attributes):
        raise ValueError(
            f'dataset "{spec.name}" is packed, so integers could be meant as decoded or as stored values; '
            "assign the array as floats to have it packed, or gpuwrite.Stored(array) to store it as it is"
        )
    if variable.dtype.kind in "iuf" and (is_packed or (dtype.kind in "iu" and attributes.keys() & MISSING)):
        from ._xarray.packing import Packing

        return Packing.of(spec.name, dtype, attributes).apply(variable.data)
    return variable.data


def as_stored(
    array: Any, spec: Spec, attributes: Mapping[str, Any], axes: Sequence[Axis] | None = None
) -> _arrays.Stored | _arrays.View:
    """Returns the numbers to store for `array`, in the dataset's order of axes.

    `attributes` are the dataset's, and `axes` is the selection, if that is not all of the dataset.
    """
    if isinstance(array, _arrays.Stored | _arrays.View):
        return array
    dims: Dims = spec.dims or spec.dims_of_data
    if dims and axes and _first_labelled(array) is not None:
        dims = [dim for dim, axis in zip(dims, axes, strict=True) if not isinstance(axis, int)]
    return _arrays.Stored(_each_array(lambda one, own: _numbers_of(one, own, spec, attributes), array, dims))


def described_by(data: Any, options: Options) -> tuple[Any, Options, dict[str, Any]]:
    """Finds what a new dataset takes from an xarray object: the order of axes, and how to decode the numbers.

    Returns the data in the order of any `dims` in `options`, the options, and the attributes to set. In a
    list of xarray objects, the first one counts.
    """
    first = _first_labelled(data)
    if first is None:
        return data, options, {}
    given_dims = axis_names(options.get("dims"))
    own_dims = (*[None] * (_axis_count(data) - first.ndim), *map(str, first.dims))

    def ordered(array: Any, dims: Dims) -> Any:
        if not _arrays.is_labelled(array):
            return array
        variable, name = getattr(array, "variable", array), str(getattr(array, "name", ""))
        return _in_order(variable, dims, name) if given_dims else _in_order_of_data(variable, dims)

    data = _each_array(ordered, data, given_dims or own_dims)
    names = [*PACKING, "missing_value", *(TIME_UNITS if holds_dates(first.attrs) else [])]
    if roundings_in(options):
        names += [name for name in SPARED_VALUE_ATTRIBUTES if name != FILL_VALUE]
        # The valid range of an array that xarray has unpacked is still a range of packed numbers.
        if not first.encoding.keys() & PACKING:
            names += VALID
    attributes = {name: first.attrs[name] for name in names if name in first.attrs}
    completed = cast(InternalOptions, {**options, "dims_of_data": own_dims})
    fill = first.attrs.get(FILL_VALUE)
    if fill is not None and not is_same(fill, np.nan):
        completed.setdefault("fill_value", fill)
    return data, completed, attributes
