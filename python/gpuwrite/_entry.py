"""The arrays that `save` and `store` are about to write."""

import dataclasses
from typing import Any

from ._spec import Options


@dataclasses.dataclass
class Entry:
    """An array as it is to be stored, with the options and the attributes of its dataset."""

    values: Any
    options: Options = dataclasses.field(default_factory=Options)
    attributes: dict[str, Any] = dataclasses.field(default_factory=dict)
    # Whether the file's rounding must spare the array, for a reason that no attribute shows.
    is_exact: bool = False
    # Whether the array's own attributes and fill value say how to decode it, as for an xarray variable. The
    # numbers of a plain array are decoded by the attributes of the dataset that they go to.
    is_self_describing: bool = False
