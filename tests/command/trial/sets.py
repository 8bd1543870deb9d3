"""Does for a set of files what trace.py does for one file."""

import shutil
from typing import NamedTuple

from . import contents
from .programs import play
from .repair import datasets_of
from .script import File, Script
from .trace import MAIN, PAGE, SECTOR, SYNC, TRUNCATE, WRITE, Recording, end_of_addresses, read_events


def folder_of(path):
    [folder] = path.parent.glob(f"{path.name}.*.parts")
    return folder


def images_of(path):
    """Returns the bytes of each file of a set, by the number of its part."""
    parts = {int(part.stem): part.read_bytes() for part in folder_of(path).iterdir()}
    return {MAIN: path.read_bytes(), **parts}


class SetState(NamedTuple):
    place: str
    folder: str
    images: dict
    window: list

    def save(self, directory):
        """Returns the path of the main file."""
        shutil.rmtree(directory, ignore_errors=True)
        (directory / self.folder).mkdir(parents=True)
        for part, image in self.images.items():
            (directory / ("out.h5" if part == MAIN else f"{self.folder}/{part}.h5")).write_bytes(image)
        return directory / "out.h5"


class SetRecording(Recording):
    """Plays the script of a set that has been closed. The set must be new, or be appended to."""

    def __init__(self, job, file):
        self.job, self.file = job, file
        self.is_new = not file.path.exists()
        self.old = {} if self.is_new else images_of(file.path)
        play(job, file.script, TRIAL_TRACE=job.folder / "trace", TRIAL_OUTPUT=file.path)
        self.events = read_events(job.folder / "trace")
        self.folder = folder_of(file.path).name
        assert self.replay(self.events) == images_of(file.path), "a write has bypassed the shim"
        contents.exactly(contents.read(file.path, file.now.datasets), [file.now])

    def replay(self, events):
        images = {part: bytearray(image) for part, image in self.old.items()}
        for event in events:
            if event.kind in (WRITE, TRUNCATE):
                event.apply(images.setdefault(event.part, bytearray()))
        return images

    def kills(self):
        """Yields each state of the named set that a reader can tell from the one before."""
        images, seen = self.replay([]), None
        for number, event, is_named, window in self.walk():
            for piece in event.pieces(PAGE) if event.kind == WRITE else [event]:
                if piece.kind in (WRITE, TRUNCATE):
                    piece.apply(images.setdefault(piece.part, bytearray()))
                visible = {part: image[: end_of_addresses(image)] for part, image in images.items()}
                if is_named and visible != seen:
                    seen, place = visible, f"event {number}, at {piece.address} of part {piece.part}"
                    yield SetState(
                        place, self.folder, {part: bytes(image) for part, image in images.items()}, window
                    )

    def power_cuts(self, random):
        """Yields before each sync a state of the named set with some of the sectors that are not synced."""
        written = []
        for number, event, is_named, window in self.walk():
            if event.kind == SYNC and is_named:
                share = random.choice([0, 0.5, 0.9])
                pieces = [
                    piece
                    for change, is_safe in written
                    for piece in ([change] if is_safe or change.kind != WRITE else change.pieces(SECTOR))
                    if is_safe or random.random() < share
                ]
                yield SetState(f"event {number}, {share:.0%}", self.folder, self.replay(pieces), window)
            if event.kind in (WRITE, TRUNCATE):
                written.append((event, False))
            elif event.kind == SYNC:
                synced = (event.process, event.part)
                written = [
                    (change, safe or (change.process, change.part) == synced) for change, safe in written
                ]


def append_to_set_states(job, states, ranks):
    """Opening each state must give an epoch of its window exactly, and steps must extend that."""
    paths = [state.save(job.folder / f"state{number}") for number, state in enumerate(states)]
    script = Script(ranks)
    for path in paths:
        File(script, path, "append").close()
    play(job, script)

    script, appended = Script(ranks, seed=1), []
    for path, state in zip(paths, states, strict=True):
        try:
            before = contents.exactly(contents.read(path, datasets_of(state.window)), state.window)
        except AssertionError as error:
            raise AssertionError(f"{state.place}: {error}") from None
        file = File(script, path, "append", before)
        # What a step leaves out must not show what the dead job had written there.
        with file.step():
            pass
        file.append()
        appended.append(file.close())
    play(job, script)
    for file in appended:
        contents.exactly(contents.read(file.path, file.now.datasets), [file.now])
        shutil.rmtree(file.path.parent)
