"""An xarray dataset as arrays and attributes, by the CF conventions."""

import logging
import math
import sys
from collections.abc import Mapping
from typing import Any

import numpy as np
import xarray as xr
from xarray.coding.variables import CFScaleOffsetCoder
from xarray.conventions import cf_encoder, encode_cf_variable, encode_dataset_coordinates

from .._arrays import is_from
from .._attributes import FILL_VALUE
from .._meaning import numbers
from .._spec import Options

# The values, how to store them, their attributes, and whether the file's rounding passes over them.
Entry = tuple[Any, Options, dict[str, Any], bool]


def _can_be_crossed(limit: float, keep_bits: int | None, abs_error: float | None) -> bool:
    """Rounding keeps the order of values, so none crosses a number that it leaves as it is."""
    if keep_bits is not None:
        return not math.ldexp(math.frexp(limit)[0], int(keep_bits) + 1).is_integer()
    return limit % math.ldexp(1, math.frexp(abs_error or 0)[1]) != 0


def _why_exact(attributes: Mapping[str, Any], keep_bits: int | None, abs_error: float | None) -> str | None:
    """How rounding floats would change what they mean. Only the fill value is safe from it."""
    if numbers(attributes, "scale_factor") - {1} or numbers(attributes, "add_offset") - {0}:
        return "it is packed"
    if numbers(attributes, "missing_value", "MissingValue", "flag_values") - numbers(attributes, FILL_VALUE):
        return "values other than its _FillValue are marks"
    limits = numbers(attributes, "valid_min", "valid_max", "valid_range")
    if any(_can_be_crossed(limit, keep_bits, abs_error) for limit in limits):
        return "values could leave its valid range"
    return None


def _fill_with_missing_value(attributes: dict[str, Any], dtype: np.dtype[Any]) -> None:
    """Makes a lone `missing_value` the fill value too, where xarray has left that as NaN."""
    marks = numbers(attributes, "missing_value")
    if len(marks) == 1 and not numbers(attributes, FILL_VALUE) and float(dtype.type(*marks)) in marks:
        attributes[FILL_VALUE] = dtype.type(*marks)


def with_marks(xp: Any, variable: xr.Variable, name: object) -> xr.Variable:
    """Encodes a variable that has a mark for missing values, which xarray's masking cannot do with CuPy.

    xarray still chooses the type, the attributes and the mark, for a single missing value on the host.
    """
    has_marks = any(variable.encoding.get(key) is not None for key in (FILL_VALUE, "missing_value"))
    if not has_marks:
        return variable
    sample = np.array([np.nan if variable.dtype.kind in "fc" else 0], variable.dtype)
    model = encode_cf_variable(xr.Variable("n", sample, variable.attrs, variable.encoding), name=name)
    values = CFScaleOffsetCoder().encode(variable).data
    missing = xp.isnan(values)
    if values.dtype.kind == "f" and model.dtype.kind in "iu":
        values = xp.rint(xp.where(missing, 0, values))
        if "_Unsigned" in model.attrs:
            values = values.astype(np.int64)
    values = values.astype(model.dtype)
    xp.copyto(values, model.data[0], where=missing)
    return xr.Variable(variable.dims, values, model.attrs, model.encoding)


def encode(
    arrays: Mapping[Any, Any], keep_bits: int | None, abs_error: float | None
) -> tuple[dict[str, Entry], dict[str, Any]]:
    """The variables by name, and the file's attributes."""
    dataset = arrays if isinstance(arrays, xr.Dataset) else xr.Dataset(arrays)
    is_rounded = keep_bits is not None or abs_error is not None
    variables, file_attributes = encode_dataset_coordinates(dataset)
    for name, variable in variables.items():
        if isinstance(variable, xr.IndexVariable):
            continue
        # Values that xarray does not cache would be read again at every use.
        data = variable.data
        variables[name] = variable.copy(deep=False, data=data)
        if is_from("cupy", "ndarray", data):
            with data.device:
                variables[name] = with_marks(sys.modules["cupy"], variables[name], name)
    variables, file_attributes = cf_encoder(variables, file_attributes)
    entries = {}
    for name, variable in variables.items():
        attributes = dict(variable.attrs)
        is_exact = name in dataset.coords or dataset[name].dtype.kind in "mM"
        if variable.dtype.kind == "f":
            _fill_with_missing_value(attributes, variable.dtype)
            if is_rounded and not is_exact and (why := _why_exact(attributes, keep_bits, abs_error)):
                logging.getLogger("gpuwrite").warning('the file\'s rounding passes over "%s": %s', name, why)
                is_exact = True
        options = Options(
            dims=variable.dims,
            fill_value=attributes.pop(FILL_VALUE, None),
            origin=attributes.pop("grid_origin", None),
            spacing=attributes.pop("grid_spacing", None),
        )
        entries[name] = (variable.data, options, attributes, is_exact)
    return entries, dict(file_attributes)
