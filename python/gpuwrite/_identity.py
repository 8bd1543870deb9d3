"""Tells a file from a later one of the same name, also when no descriptor has kept its inode in use."""

import ctypes
import os
import struct
from collections.abc import Mapping

_LIBC = ctypes.CDLL(None)
_AT_EMPTY_PATH = 0x1000
_STATX_BTIME = 0x800
_STATX_BYTES = 256
_BTIME_OFFSET = 80
_MAX_HANDLE_BYTES = 128

Identity = Mapping[str, int | bytes]


def _birth_time(descriptor: int) -> bytes | None:
    status = ctypes.create_string_buffer(_STATX_BYTES)
    if not hasattr(_LIBC, "statx") or _LIBC.statx(descriptor, b"", _AT_EMPTY_PATH, _STATX_BTIME, status):
        return None
    (known,) = struct.unpack_from("I", status)
    return status.raw[_BTIME_OFFSET : _BTIME_OFFSET + 12] if known & _STATX_BTIME else None


def _file_handle(descriptor: int) -> bytes | None:
    """Returns the file's handle, which includes the inode's generation. NFS 3 has no birth times."""
    handle = ctypes.create_string_buffer(struct.pack("Ii", _MAX_HANDLE_BYTES, 0), 8 + _MAX_HANDLE_BYTES)
    if _LIBC.name_to_handle_at(descriptor, b"", handle, ctypes.byref(ctypes.c_int()), _AT_EMPTY_PATH):
        return None
    return handle.raw


def identity_of(descriptor: int) -> Identity:
    """Returns the facts that identify a file. The inode's number is not enough, since it is soon reused."""
    facts = {
        "inode": os.fstat(descriptor).st_ino,
        "birth time": _birth_time(descriptor),
        # Unlike the other two, a handle may differ between the hosts that share a file system.
        f"handle on {os.uname().nodename}": _file_handle(descriptor),
    }
    return {name: fact for name, fact in facts.items() if fact is not None}


def is_same_file(first: Identity, second: Identity) -> bool:
    return all(first[name] == second[name] for name in first.keys() & second.keys())
