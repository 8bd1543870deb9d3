// Measures how long each step of the output holds the solver up, on the host and on its stream.
#pragma once

#include <algorithm>
#include <vector>

#include "solver.cuh"

class Stopwatch {
public:
    explicit Stopwatch(cudaStream_t stream) : stream(stream) {
        check(cudaEventCreate(&before));
        check(cudaEventCreate(&after));
    }

    Stopwatch(const Stopwatch&) = delete;

    ~Stopwatch() {
        cudaEventDestroy(before);
        cudaEventDestroy(after);
    }

    // gpuwrite needs neither of the two waits here. The first wait keeps the solver's queued work out of the
    // host's time.
    template <class Work>
    void time(Work work) {
        check(cudaEventRecord(before, stream));
        check(cudaEventSynchronize(before));
        const double start = MPI_Wtime();
        work();
        on_host.push_back(1000 * (MPI_Wtime() - start));
        float milliseconds;
        check(cudaEventRecord(after, stream));
        check(cudaEventSynchronize(after));
        check(cudaEventElapsedTime(&milliseconds, before, after));
        on_stream.push_back(milliseconds);
    }

    // Prints the times, taking the slowest rank for each step. This call is collective.
    void report(bool prints) {
        report("host", on_host, prints);
        report("stream", on_stream, prints);
    }

private:
    cudaStream_t stream;
    cudaEvent_t before, after;
    std::vector<double> on_host, on_stream;

    static void report(const char* where, std::vector<double>& times, bool prints) {
        if (times.empty()) return;
        MPI_Allreduce(MPI_IN_PLACE, times.data(), times.size(), MPI_DOUBLE, MPI_MAX, MPI_COMM_WORLD);
        const double first = times[0];
        std::sort(times.begin(), times.end());
        if (prints)
            printf("held on the %s: %.3f ms a step (median of %zu; first %.3f, longest %.3f)\n", where,
                   times[times.size() / 2], times.size(), first, times.back());
    }
};
