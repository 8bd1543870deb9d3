"""A rank's part of the array that is written to a file."""

import dataclasses
from typing import Any

from gpu import Gpu
from mpi4py import MPI

from samples import Array, Sample

WORLD: Any = MPI.COMM_WORLD
# This is the communicator's handle, as C libraries take it.
COMMUNICATOR: int = MPI._handleof(WORLD)


@dataclasses.dataclass(frozen=True)
class Slab:
    """The sample, `repeats` times, at `address`: in GPU memory, or in `host` if there is no GPU."""

    sample: Sample
    repeats: int
    gpu: Gpu | None
    address: int
    host: Array
    threads: int

    @property
    def whole_shape(self) -> tuple[int, ...]:
        return self.sample.shape(self.repeats * WORLD.size)

    @property
    def offset(self) -> tuple[int, ...]:
        return (len(self.host) * WORLD.rank, *[0] * (self.host.ndim - 1))

    def to_host(self) -> Array:
        return self.gpu.download(self.address, self.host) if self.gpu else self.host
