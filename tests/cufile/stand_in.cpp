// A stand-in for libcufile on the emulator. It moves at most 100,000 bytes a call, as cuFile may.
//
//   CUFILE_STAND_IN_FAILS   `driver`, `register`, or the number of transfers that succeed before all fail
//   CUFILE_STAND_IN_LOG     a file that gets a line for each transfer, as `read 1000`
//   CUFILE_STAND_IN_VERSION its version (1150). Before 1070, of CUDA 12.2, it takes only files with O_DIRECT
#include <fcntl.h>
#include <unistd.h>

#include <algorithm>
#include <atomic>
#include <cctype>
#include <cstdio>
#include <cstdlib>
#include <map>
#include <mutex>
#include <string>
#include <vector>

extern "C" {
int cuMemcpyDtoHAsync_v2(void* to, const void* from_dev, size_t bytes, void* stream);
int cuMemcpyHtoDAsync_v2(void* to_dev, const void* from, size_t bytes, void* stream);
}

namespace {

constexpr int NO_DRIVER = 5001, NOT_SUPPORTED = 5008, INVALID_OPEN_FLAG = 5019, ALREADY_REGISTERED = 5028;
constexpr size_t MOST_BYTES = 100000;

struct Status {
    int of_cufile, of_cuda;
};

struct Descriptor {
    int kind;
    union {
        int file;
        void* other;
    };
    const void* operations;
};

std::mutex lock;
// Like cuFile, this opens each registered file again without O_DIRECT, for transfers that are not aligned.
struct Handle {
    int given, buffered;
};
std::map<int, Handle> registered;
std::atomic<long> transfers, moved;

int version() { return atoi(getenv("CUFILE_STAND_IN_VERSION") ?: "1150"); }
std::string fails() { return getenv("CUFILE_STAND_IN_FAILS") ?: ""; }
bool transfer_fails() { return isdigit(fails()[0]) && transfers++ >= stol(fails()); }

ssize_t noted(const char* verb, ssize_t bytes) {
    if (const char* path = getenv("CUFILE_STAND_IN_LOG")) {
        const int log = open(path, O_WRONLY | O_CREAT | O_APPEND, 0666);
        dprintf(log, "%s %zd\n", verb, bytes), close(log);
    }
    return moved += bytes, bytes;
}

}  // namespace

extern "C" {

// This function is not part of cuFile. A test in the same process calls it.
long stand_in_bytes_moved() { return moved; }

Status cuFileGetVersion(int* number) { return *number = version(), Status{}; }
Status cuFileDriverOpen() { return {fails() == "driver" ? NO_DRIVER : 0}; }

Status cuFileHandleRegister(const Handle** handle, Descriptor* descriptor) {
    if (fails() == "register" || descriptor->kind != 1 || descriptor->operations) return {NOT_SUPPORTED};
    const int file = descriptor->file, flags = fcntl(file, F_GETFL);
    if (version() < 1070 && !(flags & O_DIRECT)) return {INVALID_OPEN_FLAG};
    const std::lock_guard guard(lock);
    if (registered.count(file)) return {ALREADY_REGISTERED};
    const int buffered = open(("/proc/self/fd/" + std::to_string(file)).c_str(), flags & O_ACCMODE);
    *handle = &(registered[file] = {file, buffered});
    return {};
}

void cuFileHandleDeregister(const Handle* handle) {
    const std::lock_guard guard(lock);
    close(handle->buffered);
    registered.erase(int(handle->given));
}

// The emulator refuses a copy that is not within an allocation, or not in a context.
ssize_t cuFileRead(const Handle* handle, char* base_dev, size_t bytes, off_t address, off_t offset) {
    std::vector<char> buffer(std::min(bytes, MOST_BYTES));
    const ssize_t found = transfer_fails() ? -1 : pread(handle->buffered, buffer.data(), buffer.size(), address);
    if (found > 0 && cuMemcpyHtoDAsync_v2(base_dev + offset, buffer.data(), found, nullptr)) abort();
    return noted("read", found);
}

ssize_t cuFileWrite(const Handle* handle, const char* base_dev, size_t bytes, off_t address, off_t offset) {
    std::vector<char> buffer(std::min(bytes, MOST_BYTES));
    if (cuMemcpyDtoHAsync_v2(buffer.data(), base_dev + offset, buffer.size(), nullptr)) abort();
    return noted("write", transfer_fails() ? -1 : pwrite(handle->buffered, buffer.data(), buffer.size(), address));
}

}  // extern "C"
