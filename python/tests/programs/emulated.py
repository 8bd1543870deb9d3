"""Uses device arrays without CuPy, on two emulated GPUs."""

import gc
import sys
import weakref
from types import SimpleNamespace

import numpy as np
import pytest

import gpuwrite


class OnlyDLPack:
    """An array that offers only DLPack. If `is_old` is set, it acts like a producer from before 1.0."""

    def __init__(self, array, is_old):
        self.array, self.is_old, self.streams = array, is_old, []
        self.__dlpack_device__ = array.__dlpack_device__

    def __dlpack__(self, stream, **newer):
        if self.is_old and newer:
            raise TypeError
        self.streams.append(stream)
        return self.array.__dlpack__(stream=stream, **newer)


def view(array, select, **changes):
    """Returns the view that `select` would make of a NumPy array, with only the CUDA array interface."""
    model, interface = np.empty(array.shape, array.dtype), array.__cuda_array_interface__
    part = select(model)
    data = (interface["data"][0] + part.ctypes.data - model.ctypes.data, False)
    interface = {**interface, "shape": part.shape, "strides": part.strides, "data": data, "stream": 16}
    return SimpleNamespace(__cuda_array_interface__={**interface, **changes}, owner=array)


def odd(array):
    return array[::-2, 1:-1].T


# However a GPU is named, it has one context.
contexts = [gpuwrite._devices.shared(name, None) for name in ["auto", "cuda", "cuda:0", "auto", "cuda:1"]]
assert [context is contexts[0] for context in contexts] == [True, True, True, True, False]

host = np.random.default_rng(0).uniform(size=(40, 30)).astype("f4")
gpuwrite.save("host.h5", {"a": host, "zeros": 0 * host}, device="cpu")
stored = gpuwrite.File("host.h5")
for gpu, name in enumerate(["out.h5", "out.zarr"]):
    array = stored["a"].read(device=f"cuda:{gpu}")
    assert (array.get() == host).all() and array.__dlpack_device__() == (2, gpu)
    old, new = OnlyDLPack(array, is_old=True), OnlyDLPack(array, is_old=False)
    gpuwrite.save(name, {"whole": array, "view": view(array, odd), "old": old, "new": new, "host": host})
    assert set(old.streams + new.streams) == {1}
    with gpuwrite.File(name, "a", device=f"cuda:{gpu}") as file:
        assert file.device == f"cuda (emulator {gpu})"
        file["host"].write(new, wait=False)
        with pytest.raises(TypeError, match="cast it first"):
            file.create_dataset("bytes", host.shape, "u1")[...] = array
    with gpuwrite.File(name) as file:
        for dataset in ["whole", "old", "new", "host"]:
            assert (file[dataset][...] == host).all()
        assert (file["view"][...] == odd(host)).all()

        out, expected = stored["zeros"].read(device=f"cuda:{gpu}"), 0 * host
        file["view"].read(out=view(out, odd))
        odd(expected)[...] = odd(host)
        assert (out.get() == expected).all()
        file["whole"].read(np.s_[::-1], out=OnlyDLPack(out, is_old=False))
        assert (out.get() == host[::-1]).all()
        assert (file["whole"].read(np.s_[[5, 2], ::4], device="cuda").get() == host[[5, 2], ::4]).all()
        with pytest.raises(ValueError, match="read-only"):
            file["view"].read(out=view(out, odd, data=(1024, True)))

# A strided view on the GPU gets the range, and so the values, that it gets on the CPU.
for name, values in {"gpu.h5": view(array, odd), "cpu.h5": odd(host)}.items():
    gpuwrite.save(
        name, {"a": values}, device="cpu" if name == "cpu.h5" else "cuda:1", rel_error=0.01, predictor=True
    )
rounded = gpuwrite.File("cpu.h5")["a"][...]
assert (gpuwrite.File("gpu.h5")["a"].read(device="cuda").get() == rounded).all()
assert 0 < abs(rounded - odd(host)).max() <= 0.01

for device, match in [("cuda:0", "on GPU 1"), ("cpu", "on a GPU")]:
    with pytest.raises(ValueError, match=match):
        gpuwrite.save("elsewhere.h5", {"a": array}, device=device)

# Writes that do not wait keep their arrays alive, up to a limit.
gpuwrite._in_flight.MOST_BYTES_IN_FLIGHT = 2 * host.nbytes
with gpuwrite.File("queued.h5", "w", device="cuda:0") as file:
    dataset, given = file.create_dataset("a", (4, *host.shape)), []
    for at in range(4):
        given.append(weakref.ref(array := stored["a"].read(device="cuda:0")))
        dataset.write(view(array, lambda whole: whole), at, wait=False)
    del array
    assert [one() is not None for one in given] == [False, False, True, True]
    assert (dataset[...] == host).all() and not any(one() for one in given)
    assert dataset.read(np.s_[:0], device="cuda:1").shape == (0, *host.shape)


class LikeCuPy:
    """A view with the attributes of CuPy's arrays."""

    stream, streams_named = 16, 0

    def __init__(self, array, select):
        self.owner, self.interface = array, view(array, select).__cuda_array_interface__
        self.shape, self.strides, self.dtype = self.interface["shape"], self.interface["strides"], array.dtype
        self.data = SimpleNamespace(ptr=self.interface["data"][0], device_id=0)

    @staticmethod
    def get_current_stream():
        LikeCuPy.streams_named += 1
        return SimpleNamespace(ptr=LikeCuPy.stream)


# CuPy is asked for its stream once for a list of boxes, and each time for a generator's boxes.
sys.modules["cupy"] = SimpleNamespace(ndarray=LikeCuPy, cuda=LikeCuPy)
recorded, record = [], gpuwrite._cuda.Event.record
gpuwrite._cuda.Event.record = lambda event, stream: (recorded.append(stream), record(event, stream))
with gpuwrite.File("boxes.h5", "w", device="cuda:0") as file:
    dataset, array = file.create_dataset("a", (3, 4, 28, 8)), stored["a"].read(device="cuda:0")
    selects = [lambda whole, at=at: whole[10 * at + 8 : 10 * at : -1, 1:-1].T for at in range(4)]
    file.write([(dataset, (0, at), LikeCuPy(array, one)) for at, one in enumerate(selects)], wait=False)
    assert (LikeCuPy.streams_named, recorded) == (1, [16])

    def on_two_streams(array):
        for at, select in enumerate(selects):
            LikeCuPy.stream = 16 + at % 2 * 16
            yield dataset, (1, at), LikeCuPy(array, select)

    file.write(on_two_streams(array), wait=False)
    assert (LikeCuPy.streams_named, sorted(recorded)) == (5, [16, 16, 32])
    file.write([(dataset, (2, at), one(host)) for at, one in enumerate(selects)], wait=False)
    with pytest.raises(ValueError, match="on GPU 1"):
        dataset[0, 0] = LikeCuPy(stored["a"].read(device="cuda:1"), selects[0])
    alive = weakref.ref(array)
    del array
    assert alive() is not None
    assert (dataset[...] == [select(host) for select in selects]).all() and alive() is None
del sys.modules["cupy"]

# A capsule keeps the array alive for exactly as long as the capsule lives.
array = stored["a"].read(device="cuda")
capsule, alive = array.__dlpack__(), weakref.ref(array)
del array
gc.collect()
assert alive() is not None
del capsule
assert alive() is None
