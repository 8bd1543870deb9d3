/* Seeded random numbers, and random selections for random.c. */
#ifndef CHANCE_H
#define CHANCE_H

#include "harness.h"

enum { MAX_AXES = 9, MAX_RANKS = 8 };

/* All ranks share this state, and draw the same numbers in the same order. */
static uint64_t state;

/* This is SplitMix64's output function. */
static uint64_t scrambled(uint64_t x) {
    x = (x ^ x >> 30) * 0xbf58476d1ce4e5b9;
    x = (x ^ x >> 27) * 0x94d049bb133111eb;
    return x ^ x >> 31;
}

static uint64_t draw(void) { return scrambled(state += 0x9e3779b97f4a7c15); }
static size_t below(size_t limit) { return draw() % limit; }
static size_t between(size_t least, size_t most) { return least + below(most - least + 1); }
static bool one_in(size_t chances) { return below(chances) == 0; }

static size_t product(int axes, const hsize_t* lengths) {
    size_t count = 1;
    for (int axis = 0; axis < axes; axis++) count *= lengths[axis];
    return count;
}

static size_t divisor_of(size_t number) {
    size_t divisor = between(1, number < 40 ? number : 40);
    while (number % divisor) divisor--;
    return divisor;
}

typedef struct {
    int axes;
    hsize_t start[MAX_AXES], count[MAX_AXES];
} Box;

static Box whole(int axes, const hsize_t* extent) {
    Box box = {.axes = axes};
    memcpy(box.count, extent, axes * sizeof *extent);
    return box;
}

static Box box_within(Box box) {
    for (int axis = 0; axis < box.axes; axis++) {
        if (box.count[axis] == 0 || one_in(3)) continue;
        const size_t count = between(1, box.count[axis]);
        box.start[axis] += below(box.count[axis] - count + 1);
        box.count[axis] = count;
    }
    return box;
}

/* Removes the first `length` layers along an axis from `box`, and returns them. */
static Box cut_off(Box* box, int axis, size_t length) {
    Box first = *box;
    first.count[axis] = length;
    box->start[axis] += length;
    box->count[axis] -= length;
    return first;
}

static void add_strided(hid_t space, Box box, const hsize_t* stride, const hsize_t* block) {
    if (product(box.axes, box.count) == 0) return;
    const H5S_seloper_t how = H5Sget_select_npoints(space) ? H5S_SELECT_OR : H5S_SELECT_SET;
    OK(H5Sselect_hyperslab(space, how, box.start, stride, box.count, block));
}

static void add_box(hid_t space, Box box) { add_strided(space, box, NULL, NULL); }

static hid_t empty_space(int axes, const hsize_t* extent) {
    hsize_t maximum[MAX_AXES];
    for (int axis = 0; axis < axes; axis++) maximum[axis] = H5S_UNLIMITED;
    const hid_t space = OK(H5Screate_simple(axes, extent, maximum));
    OK(H5Sselect_none(space));
    return space;
}

/* Returns the flat position of each selected element, in the order in which HDF5 transfers the elements. */
static uint32_t* positions(hid_t space) {
    const size_t all = H5Sget_simple_extent_npoints(space), count = H5Sget_select_npoints(space);
    uint32_t *ramp = malloc(4 * all + 4), *found = malloc(4 * count + 4);
    for (size_t i = 0; i < all; i++) ramp[i] = i;
    if (count) OK(H5Dgather(space, ramp, H5T_NATIVE_UINT32, 4 * count, found, NULL, NULL));
    free(ramp);
    return found;
}

static uint32_t* shuffled(size_t count) {
    uint32_t* order = malloc(4 * count + 4);
    for (size_t i = 0; i < count; i++) {
        const size_t other = below(i + 1);
        order[i] = other == i ? i : order[other];
        order[other] = i;
    }
    return order;
}

/* ---- Selections in the file: each function fills in one dataspace for each rank ---- */

static void deal_slabs(hid_t* spaces, Box box, const hsize_t* chunk) {
    const int axis = below(box.axes), first = below(ranks);
    const size_t unit = one_in(3) ? chunk[axis] : 1;
    for (int turn = 0; turn < ranks; turn++) {
        const size_t left = box.count[axis], wanted = below(2 * left / (ranks - turn) / unit + 1) * unit;
        add_box(spaces[(first + turn) % ranks], cut_off(&box, axis, turn == ranks - 1 ? left : wanted));
    }
}

static void deal_strided(hid_t* spaces, Box box) {
    const int dealt = below(box.axes);
    hsize_t stride[MAX_AXES], block[MAX_AXES];
    for (int axis = 0; axis < box.axes; axis++) {
        block[axis] = box.count[axis] > 5 ? between(1, 3) : 1;
        stride[axis] = block[axis] * (axis == dealt ? ranks : 1) + (one_in(2) ? below(3) : 0);
    }
    for (int turn = 0; turn < ranks; turn++) {
        Box own = box;
        cut_off(&own, dealt, turn * block[dealt] < own.count[dealt] ? turn * block[dealt] : own.count[dealt]);
        for (int axis = 0; axis < box.axes; axis++)
            own.count[axis] = (own.count[axis] + stride[axis] - block[axis]) / stride[axis];
        add_strided(spaces[turn], own, stride, block);
    }
}

static void deal_boxes(hid_t* spaces, Box box, int cuts, bool leaves_holes) {
    if (cuts == 0) {
        const hid_t space = spaces[below(ranks)];
        if (!leaves_holes || !one_in(3)) add_box(space, box);
        return;
    }
    const int axis = below(box.axes);
    deal_boxes(spaces, cut_off(&box, axis, below(box.count[axis] + 1)), cuts - 1, leaves_holes);
    deal_boxes(spaces, box, cuts - 1, leaves_holes);
}

/* Selects points of a box, whose flat positions in the box are `order[0]` to `order[count - 1]`. */
static void select_points(hid_t space, Box box, const uint32_t* order, size_t count) {
    hsize_t* points = malloc(sizeof(hsize_t) * box.axes * count + 1);
    for (size_t i = 0; i < count; i++) {
        size_t rest = order[i];
        for (int axis = box.axes - 1; axis >= 0; rest /= box.count[axis--])
            points[i * box.axes + axis] = box.start[axis] + rest % box.count[axis];
    }
    if (count) OK(H5Sselect_elements(space, H5S_SELECT_SET, count, points));
    free(points);
}

static void deal_points(hid_t* spaces, Box box) {
    const size_t all = product(box.axes, box.count), share = all / ranks < 60 ? all / ranks : 60;
    uint32_t* order = shuffled(all);
    for (int turn = 0; turn < ranks; turn++)
        select_points(spaces[turn], box, order + turn * share, below(share + 1));
    free(order);
}

typedef enum { SLABS, STRIDED, UNIONS, OVERLAPPING, POINTS, EVERYTHING } Deal;
static const char* const DEAL_NAMES[] = {"slabs", "strided", "unions", "overlapping", "points", "everything"};

/* `may_offset` does not change which elements are selected. */
static void deal_selections(hid_t* spaces, Deal deal, Box box, const hsize_t* chunk, bool may_offset) {
    const Box all = box;
    for (int turn = 0; turn < ranks; turn++) spaces[turn] = empty_space(all.axes, all.count);
    if (deal == EVERYTHING) {
        OK(H5Sselect_all(spaces[below(ranks)]));
        return;
    }
    if (one_in(2)) box = box_within(all);

    /* A selection with an offset is made elsewhere, and the offset moves it back. */
    hssize_t offset[MAX_AXES] = {0};
    const bool has_offset = deal != POINTS && one_in(5);
    for (int axis = 0; has_offset && axis < box.axes; axis++) {
        offset[axis] = (hssize_t)below(box.start[axis] + 3) - 2;
        if (may_offset) box.start[axis] -= offset[axis];
    }

    if (deal == SLABS) deal_slabs(spaces, box, chunk);
    if (deal == STRIDED) deal_strided(spaces, box);
    if (deal == POINTS) deal_points(spaces, box);
    if (deal == UNIONS) {
        const int cuts = between(2, 4);
        deal_boxes(spaces, box, cuts, one_in(2));
    }
    for (int turn = 0; turn < ranks; turn++) {
        if (deal == OVERLAPPING) add_box(spaces[turn], box_within(box));
        if (has_offset && may_offset && H5Sget_select_npoints(spaces[turn]))
            OK(H5Soffset_simple(spaces[turn], offset));
    }
}

/* ---- Selections in memory ----
 *
 * They have no offsets, which HDF5 misapplies to some chunked datasets. Those that are not boxes have as many
 * axes as the file's, because HDF5 1.10 can crash when it changes the axes of such a selection. */

/* Returns a box with `count` elements. It often has the shape of the file's selection, if that is a box. */
static Box memory_box(hid_t file_space, size_t count, bool keeps_axes) {
    Box box = {.axes = H5Sget_simple_extent_ndims(file_space)};
    hsize_t first[MAX_AXES], last[MAX_AXES];
    OK(H5Sget_select_bounds(file_space, first, last));
    for (int axis = 0; axis < box.axes; axis++) box.count[axis] = last[axis] - first[axis] + 1;
    if (product(box.axes, box.count) == count && box.axes <= 4 && !one_in(4)) return box;
    if (!keeps_axes) box.axes = between(1, 3);
    for (int axis = box.axes - 1; axis > 0; axis--) count /= box.count[axis] = divisor_of(count);
    box.count[0] = count;
    return box;
}

static hid_t ghosted_space(Box box, bool is_strided) {
    hsize_t extent[MAX_AXES], stride[MAX_AXES], block[MAX_AXES];
    for (int axis = 0; axis < box.axes; axis++) {
        block[axis] = is_strided && one_in(2) ? divisor_of(box.count[axis]) : 1;
        stride[axis] = block[axis] + (is_strided ? below(2) : 0);
        box.count[axis] /= block[axis];
        const size_t ghosts = box.axes > 4 && axis > 1 ? 1 : 3;
        box.start[axis] = below(ghosts);
        extent[axis] = box.start[axis] + (box.count[axis] - 1) * stride[axis] + block[axis] + below(ghosts);
    }
    const hid_t space = empty_space(box.axes, extent);
    add_strided(space, box, stride, block);
    return space;
}

/* Returns a dataspace with a run of random place and length in each row. */
static hid_t irregular_space(int axes, size_t count) {
    const size_t longest = count / 4 + 2, row_length = longest + 4;
    const int last = axes - 1;
    hsize_t extent[MAX_AXES];
    for (int axis = 0; axis < axes; axis++) extent[axis] = 1;
    Box runs[16];
    size_t rows = 0;
    for (; count; count -= runs[rows++].count[last]) {
        const size_t length = between(longest / 3 + 1, longest);
        runs[rows] = whole(axes, extent);
        runs[rows].start[0] = rows * (axes == 1 ? row_length : 1);
        runs[rows].start[last] += below(4);
        runs[rows].count[last] = length < count ? length : count;
    }
    extent[last] = row_length;
    extent[0] *= rows;
    const hid_t space = empty_space(axes, extent);
    for (size_t row = 0; row < rows; row++) add_box(space, runs[row]);
    return space;
}

typedef enum { FLAT, LIKE_FILE, GHOSTED, SPREAD, IRREGULAR, SCATTERED } Arrangement;
static const char* const ARRANGEMENT_NAMES[] = {"flat",    "H5S_ALL",   "ghosted",
                                                "strided", "irregular", "points"};

static hid_t memory_space(Arrangement arrangement, hid_t file_space) {
    const hsize_t count = H5Sget_select_npoints(file_space), spare = count + 5;
    if (arrangement == LIKE_FILE) return OK(H5Scopy(file_space));
    if (count == 0) return empty_space(1, &spare);
    if (arrangement == FLAT) return OK(H5Screate_simple(1, &count, NULL));
    if (arrangement == IRREGULAR) return irregular_space(H5Sget_simple_extent_ndims(file_space), count);
    if (arrangement == GHOSTED) return ghosted_space(memory_box(file_space, count, false), false);
    if (arrangement == SPREAD) return ghosted_space(memory_box(file_space, count, true), true);
    const Box box = memory_box(file_space, spare, true);
    const hid_t space = empty_space(box.axes, box.count);
    uint32_t* order = shuffled(spare);
    select_points(space, box, order, count);
    free(order);
    return space;
}

#endif
