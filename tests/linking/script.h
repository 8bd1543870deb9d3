/* Parses the file RANK.calls, which calls.py has made. */
#ifndef SCRIPT_H
#define SCRIPT_H

#include "harness.h"

static FILE* input;

static inline void open_script(void) {
    char name[32];
    snprintf(name, sizeof name, "%d.calls", rank);
    REQUIRE((input = fopen(name, "rb")) != NULL);
}

static inline void take(void* into, size_t bytes) { REQUIRE(fread(into, 1, bytes, input) == bytes); }

static inline int64_t number(void) {
    int64_t value;
    take(&value, sizeof value);
    return value;
}

/* Reads a list of numbers, and returns its length. */
static inline int numbers(int64_t* into) {
    const int count = number();
    take(into, count * sizeof *into);
    return count;
}

/* Returns some bytes with a NUL after them, or NULL if there are none. They last as long as the program. */
static inline char* bytes(size_t* count) {
    *count = number();
    char* found = *count ? calloc(*count + 1, 1) : NULL;
    if (found) take(found, *count);
    return found;
}

#endif
