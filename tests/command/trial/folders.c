/* This file goes with shim.c, for paths with ".zarr" in them. It makes calls fail, and copies the job's
 * folder before each change to a directory. Each copy is what a kill at that moment would leave.
 *
 *   TRIAL_FOLDER, TRIAL_COPIES   that folder, and where its numbered copies go; for one rank */
#define _GNU_SOURCE
#include <dlfcn.h>
#include <errno.h>
#include <ftw.h>
#include <pthread.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <sys/uio.h>
#include <unistd.h>

#include "shim.h"

#define REAL(name) ((__typeof__(&name))dlsym(RTLD_NEXT, #name))

static pthread_mutex_t turn = PTHREAD_MUTEX_INITIALIZER;
static int copies;

/* Links will do, since no file in a store is ever changed. */
static int copy_one(const char *path, const struct stat *found, int kind, struct FTW *place) {
    char copy[4096];
    (void)found, (void)place;
    snprintf(copy, sizeof copy, "%s/%04d%s", getenv("TRIAL_COPIES"), copies,
             path + strlen(getenv("TRIAL_FOLDER")));
    return kind == FTW_D ? REAL(mkdir)(copy, 0700) : link(path, copy) && errno != ENOENT;
}

static int fails(const char *call, const char *path) {
    const int error = strstr(path, ".zarr") ? trial_error(call) : 0;
    if (error) errno = error;
    return error;
}

static int fails_on(const char *call, int file) {
    char name[32], path[4096] = "";
    snprintf(name, sizeof name, "/proc/self/fd/%d", file);
    return readlink(name, path, sizeof path - 1) > 0 && fails(call, path);
}

static void begin(const char *path) {
    pthread_mutex_lock(&turn);
    if (!getenv("TRIAL_COPIES") || !strstr(path, ".zarr")) return;
    if (nftw(getenv("TRIAL_FOLDER"), copy_one, 16, FTW_PHYS)) abort();
    copies++;
}

static int end(int status) {
    pthread_mutex_unlock(&turn);
    return status;
}

int rename(const char *from, const char *to) {
    return fails("rename", to) ? -1 : (begin(to), end(REAL(rename)(from, to)));
}

int mkdir(const char *path, mode_t mode) { return begin(path), end(REAL(mkdir)(path, mode)); }

int unlink(const char *path) { return begin(path), end(REAL(unlink)(path)); }

ssize_t write(int file, const void *bytes, size_t length) {
    return fails_on("append", file) ? -1 : REAL(write)(file, bytes, length);
}

ssize_t writev(int file, const struct iovec *parts, int count) {
    return fails_on("append", file) ? -1 : REAL(writev)(file, parts, count);
}

int fdatasync(int file) { return fails_on("flush", file) ? -1 : 0; }
