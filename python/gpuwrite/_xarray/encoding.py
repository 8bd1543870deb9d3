"""An xarray dataset as arrays and attributes, by the CF conventions."""

from collections.abc import Mapping
from typing import Any

import xarray as xr
from xarray.conventions import cf_encoder, encode_dataset_coordinates

from .._attributes import FILL_VALUE
from .._spec import Options

# The values, how to store them, their attributes, and whether they are coordinates.
Entry = tuple[Any, Options, dict[str, Any], bool]


def encode(arrays: Mapping[Any, Any], is_rounded: bool) -> tuple[dict[str, Entry], dict[str, Any]]:
    """The variables by name, and the file's attributes."""
    dataset = arrays if isinstance(arrays, xr.Dataset) else xr.Dataset(arrays)
    if is_rounded:
        # The file gets its own.
        dataset = dataset.drop_vars("quantization_info", errors="ignore")
    coordinates = {*dataset.coords, *(variable.attrs.get("bounds") for variable in dataset.coords.values())}
    variables, file_attributes = cf_encoder(*encode_dataset_coordinates(dataset))
    entries = {}
    for name, variable in variables.items():
        attributes = dict(variable.attrs)
        options = Options(
            dims=variable.dims,
            fill_value=attributes.pop(FILL_VALUE, None),
            origin=attributes.pop("grid_origin", None),
            spacing=attributes.pop("grid_spacing", None),
        )
        entries[name] = (variable.data, options, attributes, name in coordinates)
    return entries, dict(file_attributes)
