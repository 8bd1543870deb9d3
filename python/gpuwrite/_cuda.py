"""The few calls of the CUDA driver that the package makes by itself."""

import _ctypes
import contextlib
import ctypes
import functools
import weakref
from ctypes import byref, c_char_p, c_int, c_size_t, c_uint64, c_void_p

# The number that CUDA, DLPack and the CUDA array interface all give the legacy default stream.
DEFAULT_STREAM = 1
_OUT_OF_MEMORY = 2
_DEVICE_ORDINAL = 9
_WITHOUT_TIMING = 2
# Every function of the toolkit's stub returns CUDA_ERROR_STUB_LIBRARY, or -1 before CUDA 11.1.
_STUB_STATUSES = (34, -1)


@functools.cache
def _driver() -> ctypes.CDLL | None:
    for name in ("libcuda.so", "libcuda.so.1"):
        with contextlib.suppress(OSError):
            driver = ctypes.CDLL(name)
            if driver.cuDriverGetVersion(byref(c_int())) not in _STUB_STATUSES:
                return driver
            # The stub calls itself libcuda.so.1, and would answer to that name for as long as it is loaded.
            _ctypes.dlclose(driver._handle)
    return None


def _call(name: str, *arguments: object) -> None:
    driver = _driver()
    if driver is None:
        raise RuntimeError('device="cuda" needs a GPU, but the NVIDIA driver (libcuda.so) is not installed')
    if code := getattr(driver, name)(*arguments):
        text = c_char_p()
        driver.cuGetErrorString(code, byref(text))
        kind = MemoryError if code == _OUT_OF_MEMORY else RuntimeError
        raise kind(f"CUDA: {(text.value or b'unknown error').decode()} ({name} gave {code})")


def current_gpu() -> int | None:
    """Returns the GPU that this thread has selected, if there is one. The call does not start CUDA."""
    driver, context, device = _driver(), c_void_p(), c_int()
    # Asking for the device without a context would count as an error under compute-sanitizer.
    if not driver or driver.cuCtxGetCurrent(byref(context)) or not context:
        return None
    return None if driver.cuCtxGetDevice(byref(device)) else device.value


def gpu_of(address: int) -> int:
    gpu = c_int(-1)
    answers = (c_void_p * 1)(ctypes.addressof(gpu))
    _call("cuPointerGetAttributes", 1, (c_int * 1)(_DEVICE_ORDINAL), answers, c_uint64(address))
    return gpu.value if gpu.value >= 0 else current_gpu() or 0


@functools.cache
def _primary_context(gpu: int) -> c_void_p:
    device, context = c_int(), c_void_p()
    _call("cuInit", 0)
    _call("cuDeviceGet", byref(device), gpu)
    _call("cuDevicePrimaryCtxRetain", byref(context), device)
    return context


class _Selected:
    def __init__(self, gpu: int) -> None:
        self._gpu = gpu

    def __enter__(self) -> None:
        _call("cuCtxPushCurrent_v2", _primary_context(self._gpu))

    def __exit__(self, *_: object) -> None:
        _call("cuCtxPopCurrent_v2", byref(c_void_p()))


def selected(gpu: int | None) -> contextlib.AbstractContextManager[None]:
    """Makes current the context that CuPy, PyTorch and JAX use on `gpu`."""
    return contextlib.nullcontext() if gpu is None else _Selected(gpu)


def synchronize(gpu: int, stream: int) -> None:
    with selected(gpu):
        _call("cuStreamSynchronize", c_void_p(stream))


class Event:
    """A CUDA event, which may outlive the stream that it was recorded on."""

    def __init__(self, gpu: int) -> None:
        self.gpu, self._event = gpu, c_void_p()
        with selected(gpu):
            _call("cuEventCreate", byref(self._event), _WITHOUT_TIMING)
        weakref.finalize(self, _release, gpu, "cuEventDestroy_v2", self._event).atexit = False

    def record(self, stream: int) -> None:
        """Makes the event stand for the work that is queued on `stream` now."""
        with selected(self.gpu):
            _call("cuEventRecord", self._event, c_void_p(stream))

    def wait(self) -> None:
        with selected(self.gpu):
            _call("cuEventSynchronize", self._event)


def _release(gpu: int, name: str, what: object) -> None:
    with contextlib.suppress(RuntimeError), selected(gpu):
        _call(name, what)


def allocate(gpu: int, size: int) -> int:
    address = c_uint64()
    with selected(gpu):
        _call("cuMemAlloc_v2", byref(address), c_size_t(size))
    return address.value


def free(gpu: int, address: int) -> None:
    """Frees GPU memory. The driver first waits for all work on the GPU, including other libraries' work."""
    _release(gpu, "cuMemFree_v2", c_uint64(address))


def download(gpu: int, address: int, to: int, size: int) -> None:
    with selected(gpu):
        stream = c_void_p(DEFAULT_STREAM)
        _call("cuMemcpyDtoHAsync_v2", c_void_p(to), c_uint64(address), c_size_t(size), stream)
        _call("cuStreamSynchronize", stream)
