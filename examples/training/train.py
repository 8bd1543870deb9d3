"""Trains a small model to predict a field's next step, from a file that only the GPU decodes.

    python examples/training/train.py waves.zarr

The file may be HDF5, netCDF-4 or Zarr, and needs a variable of (time, y, x). If the file does not exist,
the program makes one with drifting waves. The program needs torch, xarray and xbatcher, and CuPy on a GPU.
"""

import argparse
import collections
import threading
import time
from collections.abc import Iterable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from pathlib import Path

import torch
import xarray as xr
import xbatcher

import gpuwrite


class Loader:
    """Reads batches ahead on threads. Each thread has its own stream, so no thread waits for the model."""

    def __init__(self, batches: xbatcher.BatchGenerator, device: str, threads: int = 4) -> None:
        self.batches, self.on_gpu, self.ahead = batches, device != "cpu", 2 * threads
        self.threads, self.local = ThreadPoolExecutor(threads), threading.local()

    def fetch(self, index: int) -> torch.Tensor:
        if not self.on_gpu:
            return torch.from_dlpack(self.batches[index].data)
        import cupy

        if not hasattr(self.local, "stream"):
            self.local.stream = cupy.cuda.Stream(non_blocking=True)
        with self.local.stream as stream:
            values = self.batches[index].data
            stream.synchronize()
            return torch.from_dlpack(values)

    def __call__(self, order: Iterable[int]) -> Iterator[torch.Tensor]:
        coming: collections.deque[Future[torch.Tensor]] = collections.deque()
        for index in order:
            coming.append(self.threads.submit(self.fetch, index))
            if len(coming) > self.ahead:
                yield from self.lend(coming.popleft().result())
        while coming:
            yield from self.lend(coming.popleft().result())

    def lend(self, batch: torch.Tensor) -> Iterator[torch.Tensor]:
        yield batch
        # CuPy reuses the memory once the batch is dropped, and knows nothing of the model's stream.
        if self.on_gpu:
            torch.cuda.current_stream().synchronize()


def make_waves(path: Path, steps: int, size: int, device: str) -> None:
    axis = torch.arange(size, device=device) * (2 * torch.pi / size)
    with gpuwrite.File(path, "x") as file:
        field = file.create_dataset("u", (size, size), "f4", kind="steps", dims=("y", "x"), keep_bits=12)
        for step in range(steps):
            x, y = axis[None, :] + step * 2 * torch.pi / size, axis[:, None]
            with file.step(step):
                field[-1] = torch.sin(3 * x + y) + 0.5 * torch.cos(2 * x - 4 * y)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("path", type=Path)
    parser.add_argument("--variable", default="u")
    parser.add_argument(
        "--device", default="cuda" if torch.cuda.is_available() else "cpu", choices=["cpu", "cuda"]
    )
    parser.add_argument("--epochs", type=int, default=3)
    parser.add_argument("--batch", type=int, default=32, help="steps in a batch")
    parser.add_argument("--steps", type=int, default=1024, help="of the waves")
    parser.add_argument("--size", type=int, default=256, help="of the waves, along x and y")
    arguments = parser.parse_args()
    device = arguments.device
    if not arguments.path.exists():
        make_waves(arguments.path, arguments.steps, arguments.size, device)

    field = xr.open_dataset(arguments.path, engine="gpuwrite", device=device)[arguments.variable]
    steps = field.dims[0]
    batches = xbatcher.BatchGenerator(field, {**field.sizes, steps: arguments.batch + 1}, {steps: 1})
    loader = Loader(batches, device)

    torch.manual_seed(0)
    layers = [torch.nn.Conv2d(1, 8, 3, padding=1), torch.nn.GELU(), torch.nn.Conv2d(8, 1, 3, padding=1)]
    model = torch.nn.Sequential(*layers).to(device)
    optimiser = torch.optim.Adam(model.parameters(), lr=0.01)
    for epoch in range(arguments.epochs):
        started, total, size = time.perf_counter(), 0.0, 0
        for batch in loader(torch.randperm(len(batches)).tolist()):
            frames = batch.float().nan_to_num().unsqueeze(1)
            loss = torch.nn.functional.mse_loss(model(frames[:-1]), frames[1:])
            optimiser.zero_grad()
            loss.backward()
            optimiser.step()
            total, size = total + loss.item(), size + batch.nbytes
        rate = size / (time.perf_counter() - started) / 1e9
        print(f"epoch {epoch}: loss {total / len(batches):.5f} at {rate:.2f} GB/s on {device}")


if __name__ == "__main__":
    main()
