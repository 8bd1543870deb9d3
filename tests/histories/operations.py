"""The operations of which random histories are made.

To add one, write a function here that changes the model, `history.now`, and gives `history.call` what
each rank is to do. Its decorator says where it may occur, and how often. Arrays in the model are never
changed in place.
"""

import itertools
import subprocess

import numpy as np
from history import History, read_ours
from trial.contents import FIXED, LEDGERS, PARTICLES, STEPS, Contents, Dataset, exactly
from trial.predicting import RECORD, SHARE, register_plugins, within_share

from launching import BIN, PATIENCE

KINDS = {FIXED: "fixed", STEPS: "steps", PARTICLES: "particles"}
IN_STEP, BETWEEN_STEPS, ENDINGS = [], [], []


def occurs(*places, weight):
    def register(operation):
        for place in places:
            place.extend([operation] * weight)
        return operation

    return register


def names_of(history, *kinds):
    return [name for name, dataset in history.now.datasets.items() if dataset.kind in kinds]


def extend(history, name, rows):
    history.now.values[name] = np.concatenate([history.now.values[name], rows])


def fill_value(name):
    return 7 if name.endswith("filled") else 0


def as_stored(history, name, values):
    return within_share(history.now.datasets[name], values, fill_value(name) or None)


def unwritten(name, dataset, *steps):
    return np.full((*steps, *dataset.shape), fill_value(name), dataset.dtype)


def cuts(history, low, high, pieces):
    """Divides a range anywhere, so that some pieces may be empty."""
    places = [low, *sorted(history.random.integers(low, high + 1, pieces - 1).tolist()), high]
    return [slice(*ends) for ends in itertools.pairwise(places)]


def some_range(history, length):
    if history.random.random() < 0.4:
        return slice(0, length)
    return slice(*sorted(history.random.choice(length + 1, 2, replace=False).tolist()))


@occurs(BETWEEN_STEPS, weight=2)
@occurs(IN_STEP, weight=1)
def define(history, kind=None):
    random, now = history.random, history.now
    kind = history.pick(KINDS) if kind is None else kind
    shape = tuple(random.integers(1, 14, history.pick([0, 1, 2, 2, 3])).tolist())
    chunks = tuple(int(random.integers(max(1, length // 3), length + 1)) for length in shape)
    if kind == PARTICLES:
        shape, chunks = (0, *shape[1:2]), (int(random.integers(3, 40)), *shape[1:2])
    elif kind == FIXED and random.random() < 0.1:
        # A shard of Zarr has at most 1024 chunks, so this dataset has several shards.
        shape, chunks = (2200,), (2,)
    dtype, compressed = history.pick(["i1", "u2", "i4", "f4", "f4", "f8"]), random.random() < 0.8
    predictor = compressed and random.random() < 0.5
    rel_error = SHARE if dtype[0] == "f" and random.random() < 0.6 else 0
    dataset = Dataset(kind, dtype, shape, chunks, compressed, predictor=predictor, rel_error=rel_error)
    name = f"{history.pick(['', 'a/', 'a/b/'])}{KINDS[kind]}{len(now.datasets)}{history.pick(['', 'filled'])}"

    now.datasets[name] = dataset
    if kind != FIXED:
        now.values.setdefault("time", np.zeros(0))
    steps = [now.steps + history.in_step] if kind == STEPS else []
    now.values[name] = unwritten(name, dataset, *steps)
    if kind == PARTICLES:
        now.values.update({name + suffix: np.zeros(now.steps, "i8") for suffix in LEDGERS})
    if rel_error:
        now.values[f"{name}@{RECORD}"] = np.asarray(rel_error)

    options = {
        "dtype": dataset.dtype,
        "kind": KINDS[kind],
        "chunks": chunks or None,
        "codec": "deflate" if dataset.compressed else "none",
        "predictor": predictor,
        "rel_error": rel_error or None,
        "fill_value": fill_value(name) or None,
    }
    history.call(
        f"define {name} {shape} {options}", lambda rank: rank.file.create_dataset(name, shape, **options).name
    )


@occurs(BETWEEN_STEPS, IN_STEP, weight=6)
def write(history):
    """Writes any box, cut among the ranks along any axis. Some boxes hold only the fill value."""
    names = names_of(history, FIXED, STEPS) if history.in_step else names_of(history, FIXED)
    if not names:
        return
    name, random, ranks = history.pick(names), history.random, len(history.job.processes)
    dataset, whole = history.now.datasets[name], history.now.values[name].copy()
    box = [some_range(history, length) for length in dataset.shape]
    boxes = [box]
    if box:
        axis = history.pick(range(len(box)))
        pieces = cuts(history, box[axis].start, box[axis].stop, ranks)
        boxes = [[*box[:axis], piece, *box[axis + 1 :]] for piece in pieces]
    step = [len(whole) - 1] if dataset.kind == STEPS else []
    is_blank = random.random() < 0.15

    blocks, text = {}, f"write {'the fill value to ' if is_blank else ''}{name}"
    for number, piece in zip(random.permutation(ranks).tolist(), boxes, strict=False):
        index = (*step, *piece)
        whole[index] = fill_value(name) if is_blank else random.integers(8, 120, whole[index].shape)
        blocks[number] = [(name, index, whole[index].copy())]
        text += f", [{', '.join(f'{part.start}:{part.stop}' for part in piece)}] from rank {number}"
    whole[(*step, *box)] = as_stored(history, name, np.asarray(whole[(*step, *box)]))
    history.now.values[name] = whole
    history.call(text, lambda rank: rank.file.write(blocks.get(rank.number, [])))


@occurs(IN_STEP, weight=4)
def add_particles(history):
    if not (names := names_of(history, PARTICLES)):
        return
    name = history.pick(names)
    dataset = history.now.datasets[name]
    counts = [history.pick([0, 1, 5, 30]) for _ in history.job.processes]
    rows = [history.random.integers(8, 120, (n, *dataset.shape[1:])).astype(dataset.dtype) for n in counts]
    extend(history, name, as_stored(history, name, np.concatenate(rows)))
    history.call(f"add {counts} rows to {name}", lambda rank: rank.file[name].append(rows[rank.number]))


@occurs(BETWEEN_STEPS, IN_STEP, weight=1)
def set_attribute(history):
    owner, name = history.pick(["/", *history.now.datasets]), history.pick(["note", "level", "bounds"])
    number = int(history.random.integers(1000))
    value = history.pick([f"text {number}", np.int64(number), np.array([0.5, number])])
    history.now.values[f"{owner}@{name}"] = np.asarray(value)
    history.call(f"set {owner}@{name} to {value}", lambda rank: rank.file[owner].attrs.update({name: value}))


def begin_step(history):
    time = history.now.steps + history.random.random() / 2
    history.now.values.setdefault("time", np.zeros(0))
    for name in names_of(history, STEPS):
        extend(history, name, unwritten(name, history.now.datasets[name], 1))
    history.call(f"begin step {history.now.steps}", lambda rank: rank.file.begin_step(time))
    history.in_step = True
    for _ in range(history.random.integers(6)):
        history.pick(IN_STEP)(history)
    history.in_step = False
    return time


@occurs(BETWEEN_STEPS, weight=6)
def step(history):
    time, values = begin_step(history), history.now.values
    for name in names_of(history, PARTICLES):
        offset = values[name + "_count"].sum()
        extend(history, name + "_offset", [offset])
        extend(history, name + "_count", [len(values[name]) - offset])
    extend(history, "time", [time])
    history.call("end the step", lambda rank: rank.file.end_step())
    history.commit(waits=False)


@occurs(BETWEEN_STEPS, weight=2)
def flush(history):
    history.call("flush", lambda rank: rank.file.flush())
    history.commit(waits=True)


@occurs(BETWEEN_STEPS, weight=1)
def read_the_open_file(history):
    flush(history)
    history.call("read on every rank", lambda rank: read_ours(rank.file))

    def without_records(values):
        """An open file does not list the record of a rounding that this job has made."""
        return {key: value for key, value in values.items() if not key.endswith(RECORD)}

    for found in history.run_queue():
        exactly(without_records(found), [Contents(history.now.datasets, without_records(history.now.values))])


@occurs(BETWEEN_STEPS, weight=1)
def resume(history):
    if not history.now.steps:
        return
    first, values = history.pick(range(history.now.steps)), history.now.values
    history.call(f"resume at step {first}", lambda rank: rank.file.resume(first))
    history.commit(waits=False)
    rows = {name: values[name + "_count"][:first].sum() for name in names_of(history, PARTICLES)}
    for name in filter(history.now.grows, values):
        values[name] = values[name][: rows.get(name, first)]
    history.commit(waits=True)


@occurs(ENDINGS, weight=4)
def close(history):
    history.call("close", lambda rank: rank.file.close())
    history.commit(waits=True)
    history.run_queue()


@occurs(ENDINGS, weight=1)
def discard(history):
    if history.random.random() < 0.5:
        begin_step(history)
    history.call("discard", lambda rank: rank.file.discard())
    history.run_queue()


@occurs(ENDINGS, weight=1)
def raise_in_with_block(history):
    """The steps that have ended are committed, and nothing after them."""
    if history.random.random() < 0.5:
        begin_step(history)
    culprit = history.pick(range(len(history.job.processes)))

    def fail(rank):
        try:
            with rank.file:
                if rank.number == culprit:
                    raise ZeroDivisionError
        except ZeroDivisionError:
            return True

    history.call(f"raise on rank {culprit}", fail)
    assert all(history.run_queue())
    history.commits = history.commits[-1:]


def kill(history):
    """A kill is not one of the random endings, since it takes seconds and each history must have just one."""
    history.kill()
    process, command = history.pick(history.job.processes), [BIN / "gpuwrite", "recover", history.path]
    history.log.append(f"recover on the host of process {process}")
    command = [*history.processes.beside(process), *command]
    done = subprocess.run(command, capture_output=True, text=True, timeout=PATIENCE)
    assert done.returncode == 0 or not history.path.exists(), done.stderr


def play(processes, path, seed, jobs=6, files=1):
    register_plugins()
    history = History(processes, path, seed, files)
    try:
        killed = history.pick(range(1, jobs - 1))
        for number in range(jobs):
            history.open(history.pick("aaaaw" if history.stored else "axw"))
            if not history.now.datasets:
                for kind in KINDS:
                    define(history, kind)
            for _ in range(history.random.integers(2, 12)):
                history.pick(BETWEEN_STEPS)(history)
            if number == killed:
                kill(history)
            else:
                history.pick(ENDINGS)(history)
            history.check_closed_file()
    except BaseException as error:
        error.add_note(history.report())
        processes.kill()
        raise
