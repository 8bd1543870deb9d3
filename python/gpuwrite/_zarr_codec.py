"""The predictor as a codec of zarr-python, which finds it through the `zarr.codecs` entry point."""

import asyncio
import dataclasses
from typing import Any, Self

import numpy as np
from zarr.abc.codec import ArrayBytesCodec

from . import _plugin

NAME = "gpuwrite.predictor"


@dataclasses.dataclass(frozen=True)
class PredictorCodec(ArrayBytesCodec):
    """Stores a chunk as docs/predictor-format.md says. `lattice` is a hint, and nothing is rounded to it."""

    is_fixed_size = False

    lattice: int | None = None

    @classmethod
    def from_dict(cls, data: dict[str, Any]) -> Self:
        configuration = data.get("configuration", {})
        version = configuration.get("version")
        if version != _plugin.VERSION:
            raise ValueError(f"this gpuwrite reads version {_plugin.VERSION} of {NAME}, not {version!r}")
        lattice = configuration.get("lattice")
        if not isinstance(lattice, int | None):
            raise ValueError(f"the lattice of {NAME} must be an integer, not {lattice!r}")
        return cls(lattice)

    def to_dict(self) -> dict[str, Any]:
        hint = {} if self.lattice is None else {"lattice": self.lattice}
        return {"name": NAME, "configuration": {"version": _plugin.VERSION, **hint}}

    def evolve_from_array_spec(self, array_spec: Any) -> Self:
        # This call refuses a type that the format cannot hold, before an array is made.
        _plugin.element_class(_stored_type(array_spec))
        return self

    async def _decode_single(self, chunk: Any, spec: Any) -> Any:
        array = await asyncio.to_thread(
            _plugin.decode, chunk.as_numpy_array(), spec.shape, _stored_type(spec)
        )
        return spec.prototype.nd_buffer.from_numpy_array(array)

    async def _encode_single(self, values: Any, spec: Any) -> Any:
        array = np.asarray(values.as_numpy_array(), _stored_type(spec))
        chunk = await asyncio.to_thread(_plugin.encode, array, spec.fill_value, self.lattice)
        return spec.prototype.buffer.from_bytes(chunk)

    def compute_encoded_size(self, input_byte_length: int, chunk_spec: Any) -> int:
        raise NotImplementedError("the size of a predicted chunk depends on its values")


def _stored_type(spec: Any) -> np.dtype[Any]:
    dtype: np.dtype[Any] = spec.dtype.to_native_dtype()
    return dtype if dtype.isnative else dtype.newbyteorder("<")
