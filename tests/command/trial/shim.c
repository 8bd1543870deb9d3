/* Stands between a program and libc for files with ".h5" in their names: records what is done to
 * them, and makes calls fail.
 *
 *   TRIAL_SYNCS    if set, syncs are really made; without them the trials are much faster
 *   TRIAL_TRACE    the file that all ranks record in; trace.py reads it
 *   TRIAL_OUTPUT   the name that the recorded file has, or will get
 *   TRIAL_FAULT    "CALL NTH ERRNO LASTS", as for trial_fault */
#define _GNU_SOURCE
#include "shim.h"

#include <dlfcn.h>
#include <errno.h>
#include <fcntl.h>
#include <pthread.h>
#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <sys/uio.h>
#include <unistd.h>

#define REAL(name) ((__typeof__(&name))dlsym(RTLD_NEXT, #name))

enum { WRITE, SYNC, TRUNCATE, SYNC_FOLDER, NOTE };

/* This lock is held from a call to its record, so that the trace has a process's calls in their true
 * order. */
static pthread_mutex_t turn = PTHREAD_RECURSIVE_MUTEX_INITIALIZER_NP;
static int trace = -1;
static ino_t inode;
static struct {
    char call[16];
    int64_t nth, count;
    int error, lasts;
} fault;

__attribute__((constructor)) static void start(void) {
    if (getenv("TRIAL_TRACE")) trace = open(getenv("TRIAL_TRACE"), O_WRONLY | O_APPEND | O_CREAT, 0600);
    if (getenv("TRIAL_FAULT"))
        sscanf(getenv("TRIAL_FAULT"), "%15s %ld %d %d", fault.call, &fault.nth, &fault.error, &fault.lasts);
}

int64_t trial_fault(const char *call, int64_t nth, int error, int lasts) {
    pthread_mutex_lock(&turn);
    const int64_t count = fault.count;
    snprintf(fault.call, sizeof fault.call, "%s", call);
    fault.nth = nth, fault.error = error, fault.lasts = lasts, fault.count = 0;
    pthread_mutex_unlock(&turn);
    return count;
}

int trial_error(const char *call) {
    pthread_mutex_lock(&turn);
    const int64_t number = strcmp(call, fault.call) == 0 ? ++fault.count : 0;
    const int is_due = number && (number == fault.nth || (fault.lasts && number > fault.nth));
    const int error = is_due ? fault.error : 0;
    pthread_mutex_unlock(&turn);
    return error;
}

static int fails(const char *call) {
    const int error = trial_error(call);
    if (error) errno = error;
    return error;
}

enum { MAIN = -1, OTHER = -2 };

/* Returns the number of a set's part, MAIN for an output itself, or OTHER. MPI-IO has files of its own, which
 * it names after the output. */
static int part_at(const char *path) {
    const char *folder = strstr(path, ".parts/"), *end = strstr(path, ".h5");
    if (folder) return atoi(folder + strlen(".parts/"));
    return end && (!end[3] || strcmp(end, ".h5.gpuwrite-partial") == 0) ? MAIN : OTHER;
}

static int is_output(const char *path) { return part_at(path) != OTHER; }

static int part_of(int file) {
    char link[32], path[4096] = "";
    const int before = errno;
    snprintf(link, sizeof link, "/proc/self/fd/%d", file);
    const int is_named = readlink(link, path, sizeof path - 1) > 0;
    errno = before;
    return is_named ? part_at(path) : OTHER;
}

static int is_ours(int file) { return part_of(file) != OTHER; }

/* A rename may bypass libc, so each record says whether the file has its name yet. */
static void record(int64_t kind, int file, int64_t address, const void *bytes, int64_t length) {
    struct stat found;
    if (trace < 0) return;
    const int part = file >= 0 ? part_of(file) : MAIN;
    if (part == MAIN && file >= 0 && fstat(file, &found) == 0) inode = found.st_ino;
    const int is_named = stat(getenv("TRIAL_OUTPUT"), &found) == 0 && found.st_ino == inode;
    int64_t head[] = {kind, getpid(), part, is_named, address, length};
    const struct iovec parts[] = {{head, sizeof head}, {(void *)bytes, length}};
    if (writev(trace, parts, 2) != (ssize_t)sizeof head + length) abort();
}

void trial_note(int64_t line, int64_t value) {
    pthread_mutex_lock(&turn);
    record(NOTE, -1, line, &value, sizeof value);
    pthread_mutex_unlock(&turn);
}

ssize_t pwrite64(int file, const void *bytes, size_t length, off64_t address) {
    if (!is_ours(file)) return REAL(pwrite64)(file, bytes, length, address);
    const int error = fails("write");
    if (error > 0) return -1;
    pthread_mutex_lock(&turn);
    const ssize_t count = REAL(pwrite64)(file, bytes, error ? (length + 1) / 2 : length, address);
    if (count > 0) record(WRITE, file, address, bytes, count);
    pthread_mutex_unlock(&turn);
    return count;
}

ssize_t pwrite(int file, const void *bytes, size_t length, off_t address) {
    return pwrite64(file, bytes, length, address);
}

ssize_t pwritev(int file, const struct iovec *parts, int count, off_t address) {
    if (!is_ours(file)) return REAL(pwritev)(file, parts, count, address);
    ssize_t total = 0;
    for (int i = 0; i < count; i++) {
        const ssize_t written = pwrite64(file, parts[i].iov_base, parts[i].iov_len, address + total);
        if (written < 0) return total ? total : -1;
        total += written;
        if ((size_t)written < parts[i].iov_len) break;
    }
    return total;
}

ssize_t pread64(int file, void *bytes, size_t length, off64_t address) {
    const int error = is_ours(file) ? fails("read") : 0;
    return error > 0 ? -1 : REAL(pread64)(file, bytes, error ? (length + 1) / 2 : length, address);
}

static int change(const char *call, int kind, int file, int64_t length) {
    if (fails(call)) return -1;
    pthread_mutex_lock(&turn);
    int status = 0;
    if (kind == TRUNCATE) status = REAL(ftruncate64)(file, length);
    if (kind != TRUNCATE && getenv("TRIAL_SYNCS")) status = REAL(fsync)(file);
    record(kind, kind == SYNC_FOLDER ? -1 : file, length, NULL, 0);
    pthread_mutex_unlock(&turn);
    return status;
}

int fdatasync(int file) { return is_ours(file) ? change("sync", SYNC, file, 0) : REAL(fdatasync)(file); }

int fsync(int file) {
    struct stat found;
    const int is_folder = fstat(file, &found) == 0 && S_ISDIR(found.st_mode);
    return is_folder ? change("sync", SYNC_FOLDER, file, 0) : fdatasync(file);
}

int ftruncate64(int file, off64_t length) {
    return is_ours(file) ? change("truncate", TRUNCATE, file, length) : REAL(ftruncate64)(file, length);
}

/* As on Linux, the descriptor is gone even if this fails. */
int close(int file) {
    const int was_ours = is_ours(file), status = REAL(close)(file);
    return was_ours && fails("close") ? -1 : status;
}

/* MPI-IO calls open, which is left alone: Open MPI hangs if that fails on only some ranks. */
int open64(const char *path, int flags, ...) {
    va_list rest;
    va_start(rest, flags);
    const mode_t mode = va_arg(rest, mode_t);
    va_end(rest);
    const int writes = (flags & O_ACCMODE) != O_RDONLY;
    return writes && is_output(path) && fails("open") ? -1 : REAL(open64)(path, flags, mode);
}

int fcntl(int file, int command, ...) {
    va_list rest;
    va_start(rest, command);
    void *argument = va_arg(rest, void *);
    va_end(rest);
    return command == F_OFD_SETLK && fails("lock") ? -1 : REAL(fcntl)(file, command, argument);
}
