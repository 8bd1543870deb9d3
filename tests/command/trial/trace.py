"""Records what a job does to its file, and rebuilds the states that a kill or a power cut can leave."""

import struct
from typing import NamedTuple

from . import contents
from .programs import play

WRITE, SYNC, TRUNCATE, SYNC_FOLDER, NOTE = range(5)
PAGE, SECTOR = 4096, 512
# This stands for the output itself, where the number of a set's part could be.
MAIN = -1


class Event(NamedTuple):
    kind: int
    process: int
    part: int
    is_named: bool
    address: int
    data: bytes

    def pieces(self, size):
        """Returns this write's pieces, cut at every multiple of `size`."""
        end = self.address + len(self.data)
        starts = [self.address, *range(self.address // size * size + size, end, size)]
        for start, stop in zip(starts, [*starts[1:], end], strict=True):
            yield self._replace(address=start, data=self.data[start - self.address : stop - self.address])

    def apply(self, image):
        if self.kind in (WRITE, TRUNCATE):
            image.extend(bytes(max(0, self.address - len(image))))
            image[self.address : self.address + len(self.data) if self.kind == WRITE else None] = self.data


class State(NamedTuple):
    place: str
    # The file's bytes, or None if there is no file.
    image: bytes | None
    window: list
    # Whether the last write was cut short.
    is_torn: bool = False

    def save(self, path):
        path.unlink(missing_ok=True)
        if self.image is not None:
            path.write_bytes(self.image)
        return path


def read_events(trace):
    data, at, events = trace.read_bytes(), 0, []
    while at < len(data):
        *head, length = struct.unpack_from("=6q", data, at)
        events.append(Event(*head, data[at + 48 : at + 48 + length]))
        at += 48 + length
    trace.unlink()
    return events


def end_of_addresses(image):
    return int.from_bytes(image[28:36], "little")


def has_journal(image):
    return image is not None and image[end_of_addresses(image) - 32 :].startswith(b"GPUWJNL1")


class Recording:
    """Plays the script of a file that has been closed."""

    def __init__(self, job, file):
        self.job, self.file = job, file
        self.old = file.path.read_bytes() if file.path.exists() else None
        inode, trace = self.old and file.path.stat().st_ino, job.folder / "trace"
        play(job, file.script, TRIAL_TRACE=trace, TRIAL_OUTPUT=file.path)
        self.events = read_events(trace)
        self.is_new = inode != file.path.stat().st_ino

        image = self.start()
        for event in self.events:
            event.apply(image)
        assert image == file.path.read_bytes(), "a write has bypassed the shim"
        contents.exactly(contents.read(file.path, file.now.datasets), [file.now])

    def start(self):
        return bytearray(b"" if self.is_new else self.old)

    def walk(self):
        """Yields each event with its number, whether the file has its name yet, and the window after it."""
        returned, is_named = {}, not self.is_new
        window = self.file.window(returned, 0)
        for number, event in enumerate(self.events):
            is_named |= event.is_named
            if event.kind == NOTE:
                returned[event.address] = int.from_bytes(event.data, "little")
                window = self.file.window(returned, event.address + 1)
            yield number, event, is_named, window

    def kills(self):
        """Yields the state after every event, and at every page boundary within every write."""
        image = self.start()
        for number, event, is_named, window in self.walk():
            pieces = list(event.pieces(PAGE)) if event.kind == WRITE else [event]
            for piece in pieces:
                piece.apply(image)
                place = f"event {number}, {len(piece.data)} bytes at {piece.address}, {bytes(event.data[:4])}"
                yield State(place, bytes(image) if is_named else self.old, window, piece is not pieces[-1])

    def power_cuts(self, random, each):
        """Before each sync and at the end: some states with any of the sectors that are not yet synced.

        A rank's sync covers only its own writes, as on separate nodes.
        """
        written, name_is_safe = [], not self.is_new
        for number, event, is_named, window in self.walk():
            if event.kind in (SYNC, SYNC_FOLDER) or number == len(self.events) - 1:
                if not name_is_safe:
                    yield State(f"event {number}, without the rename", self.old, window)
                for share in random.choice([0, 0.1, 0.5, 0.9], each if is_named else 0):
                    image = self.start()
                    for change, is_safe in written:
                        for piece in [change] if is_safe else change.pieces(SECTOR):
                            if is_safe or random.random() < share:
                                piece.apply(image)
                    yield State(f"event {number}, {share:.0%} of the sectors", bytes(image), window)
            if event.kind in (WRITE, TRUNCATE):
                written.append((event, False))
            elif event.kind == SYNC:
                written = [(change, safe or change.process == event.process) for change, safe in written]
            name_is_safe |= event.kind == SYNC_FOLDER and is_named

    def judge(self, states, read=contents.read):
        """Yields each state, whether a reader can tell it from the previous state, and its flaw or None."""
        seen, window = (), None
        for state in states:
            # HDF5 reads nothing past the end of the address space.
            visible = state.image and state.image[: end_of_addresses(state.image)]
            differs = visible != seen
            if differs:
                found = read(state.save(self.job.folder / "state.h5"), self.file.now.datasets)
            if differs or state.window is not window:
                flaw = contents.flaw(found, state.window)
            seen, window = visible, state.window
            yield state, differs, flaw
