"""Automatic chunks that follow the first write."""

import numpy as np
import pytest

import gpuwrite

SHAPE = (256, 256, 256)
PLACES = [np.s_[z : z + 16, 32:48, z // 2 : z // 2 + 16] for z in range(0, 256, 32)]


def write_boxes(file, dataset, *step):
    boxes = np.random.default_rng(0).random((len(PLACES), 16, 16, 16), "f4")
    file.write([(dataset, (*step, *place), box) for place, box in zip(PLACES, boxes, strict=True)])
    return boxes


def test_boxes_get_their_own_chunks_and_an_earlier_reader_is_not_misled(path):
    with gpuwrite.File(path, "w", sync=False) as file:
        level = file.create_dataset("level", SHAPE, "f4", kind="steps")
        with file.step(0):
            assert level.chunks[-1] == 256
        file.flush()
        earlier = gpuwrite.File(path)["level"]
        for step in (1, 2):
            with file.step(step):
                boxes = write_boxes(file, level, step)
        assert level.chunks == (1, 16, 16, 16)
    assert not earlier[(0, *PLACES[0])].any()
    with gpuwrite.File(path) as file:
        assert file["level"].chunks == (1, 16, 16, 16)
        assert len(file["level"].stored_chunks()) == 2 * len(PLACES)
        assert np.array_equal([file["level"][(2, *place)] for place in PLACES], boxes)


def test_boxes_of_a_huge_level_get_the_smallest_chunks_that_leave_room_for_steps(path):
    with gpuwrite.File(path, "w", sync=False) as file:
        level = file.create_dataset("level", (2048,) * 3, "f4", kind="steps")
        with file.step(0):
            boxes = write_boxes(file, level, 0)
    with gpuwrite.File(path) as file:
        assert file["level"].chunks == (1, 16, 16, 32)
        assert np.array_equal([file["level"][(0, *place)] for place in PLACES], boxes)


@pytest.mark.parametrize("is_committed", [False, True])
def test_a_fixed_dataset_keeps_the_chunks_that_a_reader_may_have_seen(path, is_committed):
    with gpuwrite.File(path, "w", sync=False) as file:
        dataset = file.create_dataset("u", SHAPE, "f4")
        before = dataset.chunks
        if is_committed:
            file.flush()
        boxes = write_boxes(file, dataset)
        assert (dataset.chunks == before) == is_committed
    with gpuwrite.File(path) as file:
        assert np.array_equal([file["u"][place] for place in PLACES], boxes)


def test_chunks_that_were_asked_for_stay(path):
    with gpuwrite.File(path, "w", sync=False) as file:
        dataset = file.create_dataset("u", SHAPE, "f4", chunks=(4, 256, 256))
        write_boxes(file, dataset)
        assert dataset.chunks == (4, 256, 256)
