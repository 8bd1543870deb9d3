"""The names of devices, and the contexts that a process's files share."""

import numbers
import os
import re
import threading
from collections.abc import Callable

from . import _cuda
from ._gpuwrite import Context
from ._ranks import Ranks

_contexts: dict[tuple[str, int | None, int | None], Context] = {}
# This has at most one entry: the context of the file with a communicator that was closed last.
_spares: dict[tuple[str, int | None, int | None], Context] = {}
_lock = threading.Lock()


def _start_afresh() -> None:
    """Forgets the parent's contexts in a forked process, which has none of their threads."""
    global _lock
    _lock = threading.Lock()
    _contexts.clear()
    _spares.clear()


os.register_at_fork(after_in_child=_start_afresh)


def parse(device: object) -> tuple[str, int | None]:
    """Returns the kind of a device, and any number. A `torch.device` works too, since its text is a name."""
    found = re.fullmatch(r"(auto|cpu)|(cuda)(?::(\d+))?", str(device))
    if not found:
        raise ValueError(f'device must be "auto", "cpu", "cuda" or "cuda:N", not {device!r}')
    return found[1] or found[2], int(found[3]) if found[3] else None


def gpu_named(device: object) -> int | None:
    """Returns the GPU on which values are wanted, or None for the host."""
    kind, gpu = parse(device or "cpu")
    if kind == "auto":
        raise ValueError('say where the values are wanted: device must be "cpu", "cuda" or "cuda:N"')
    return None if kind == "cpu" else gpu if gpu is not None else _cuda.current_gpu() or 0


def name_of(gpu: int | None) -> str:
    return "cpu" if gpu is None else f"cuda:{gpu}"


def bytes_of(memory: object, name: str = "memory") -> int | None:
    if memory is not None and not (isinstance(memory, numbers.Real) and 0 <= float(memory) < 2**63):
        raise ValueError(f"{name} is a number of bytes, not {memory!r}")
    return None if memory is None else int(float(memory))


def check(device: object) -> None:
    """Fails for a bad name, or the number of a GPU that this process does not have."""
    with _cuda.selected(parse(device)[1]):
        pass


def start(
    device: object, memory: int | None, ranks: Ranks | None = None, spares: list[Context] | None = None
) -> Context:
    kind, gpu = parse(device)
    with _cuda.selected(gpu):
        return Context(kind, memory, ranks, spares or [])


def start_on(ranks: Ranks, device: object, memory: int | None) -> tuple[Context, Callable[[], None]]:
    """Starts a file's own context, which takes over the buffers of the last one if it can.

    Also returns the function that leaves the buffers to the next file, once this one has been closed.
    """
    kind, gpu = parse(device)
    choice = kind, _cuda.current_gpu() if gpu is None and kind != "cpu" else gpu, memory
    with _lock:
        spares = [_spares[choice]] if choice in _spares else []
        _spares.clear()
    context = start(device, memory, ranks, spares)
    is_on_gpu = context.device().startswith("cuda")

    def leave() -> None:
        with _lock:
            _spares.clear()
            # The buffers of a shared context may take all of `memory` already.
            if all((key[0] == "cuda") != is_on_gpu for key in _contexts):
                _spares[choice] = context

    return context, leave


def shared(device: object, memory: int | None) -> Context:
    """Returns the process's context for a device. Starting a context takes longer than most writes."""
    kind, gpu = parse(device)
    if kind != "cpu" and gpu is None:
        gpu = _cuda.current_gpu() or 0
    # A context is kept under "auto" only if it has fallen back to the CPU, so that it can still say why.
    on_gpu, as_asked = ("cuda", gpu, memory), (kind, gpu, memory)
    with _lock:
        context = _contexts.get(on_gpu) or _contexts.get(as_asked)
        if context is None:
            _spares.clear()
            context = start(device, memory)
            _contexts[on_gpu if context.device().startswith("cuda") else as_asked] = context
        return context


def free_memory() -> None:
    """Frees the buffers that are kept for reuse. Those that an open file needs are freed when it closes."""
    with _lock:
        _contexts.clear()
        _spares.clear()
