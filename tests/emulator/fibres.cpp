// Runs a grid of blocks, each as one fibre per thread.
#include <setjmp.h>
#include <ucontext.h>

#include <cstdio>
#include <cstdlib>
#include <functional>

#include "abi.h"
#include "simt.h"

namespace {

constexpr uint32_t THREADS = GW_BLOCK_THREADS, WARPS = THREADS / 32;

// `_longjmp` switches without the system call that `swapcontext` makes.
struct Fibre {
    jmp_buf resume;
    alignas(16) char stack[64 << 10];
    bool finished;
} fibres[THREADS];
jmp_buf scheduler;
const std::function<void()>* kernel;

// This counts the arrivals at all barriers. A round without an arrival is a deadlock.
uint64_t arrivals;

struct Barrier {
    uint32_t waiting, passed;
    void wait(uint32_t parties);
};

struct Warp {
    Barrier barrier;
    uint32_t values[2][32];
} warps[WARPS];
Barrier block;

void give_way() {
    if (!_setjmp(fibres[threadIdx.x].resume)) _longjmp(scheduler, 1);
}

void Barrier::wait(uint32_t parties) {
    const uint32_t mine = passed;
    arrivals++;
    if (++waiting == parties) waiting = 0, passed++;
    while (passed == mine) give_way();
}

void fibre_main() {
    for (;;) {
        give_way();
        (*kernel)();
        fibres[threadIdx.x].finished = true;
        arrivals++;
    }
}

__attribute__((noinline)) void start(uint32_t thread) {
    ucontext_t context;
    getcontext(&context);
    context.uc_stack = {fibres[thread].stack, 0, sizeof fibres[thread].stack};
    makecontext(&context, fibre_main, 0);
    threadIdx.x = thread;
    if (!_setjmp(scheduler)) setcontext(&context);
}

__attribute__((noinline)) void resume(uint32_t thread) {
    threadIdx.x = thread;
    if (!_setjmp(scheduler)) _longjmp(fibres[thread].resume, 1);
}

// Each warp runs as far as it can before the next has a turn, and odd blocks take their threads
// in falling order. Both bring out a missing barrier.
void run_block() {
    for (Fibre& fibre : fibres) fibre.finished = false;
    const uint32_t flip = blockIdx.x % 2 ? THREADS - 1 : 0;
    while (!std::all_of(fibres, fibres + THREADS, [](const Fibre& fibre) { return fibre.finished; })) {
        const uint64_t at_start = arrivals;
        for (uint32_t first = 0; first < THREADS; first += 32) {
            for (uint64_t before = ~arrivals; before != arrivals;) {
                before = arrivals;
                for (uint32_t thread = first; thread < first + 32; thread++)
                    if (!fibres[thread ^ flip].finished) resume(thread ^ flip);
            }
        }
        if (arrivals == at_start) {
            fprintf(stderr, "emulator: the threads of block %u wait for each other\n", blockIdx.x);
            abort();
        }
    }
}

}  // namespace

const uint32_t* meet_warp(uint32_t value) {
    Warp& warp = warps[threadIdx.x / 32];
    uint32_t* values = warp.values[warp.barrier.passed % 2];
    values[threadIdx.x % 32] = value;
    warp.barrier.wait(32);
    return values;
}

void __syncthreads() { block.wait(THREADS); }

bool __syncthreads_or(bool vote) {
    static bool votes[2];
    bool& any = votes[block.passed % 2];
    any = vote || (block.waiting > 0 && any);
    block.wait(THREADS);
    return any;
}

void run_grid(uint32_t blocks, const std::function<void()>& body) {
    if (!kernel)
        for (uint32_t thread = 0; thread < THREADS; thread++) start(thread);
    kernel = &body;
    gridDim.x = blocks;
    for (blockIdx.x = 0; blockIdx.x < blocks; blockIdx.x++) run_block();
}
