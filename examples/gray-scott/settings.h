// Parses the command line.
#pragma once

#include <cinttypes>
#include <cstdio>
#include <optional>
#include <string>

constexpr char USAGE[] = R"(usage: gray-scott [OPTION]...
  --size N | NZxNYxNX   the grid (128)
  --iterations N        the iteration to end at (1000)
  --interval N          iterations from one step of the output to the next (100)
  --output PATH         the file or .zarr store, which is replaced (gray-scott.h5)
  --append              restart from its last step instead, on any number of ranks
  --rel-error E         round each step by at most this share of its range (0, which is exact)
  --predictor           predict values from their neighbours; readers then need gpuwrite's plugin
  --no-output           write nothing, to compare the run time
)";

struct Settings {
    int64_t shape[3] = {128, 128, 128};
    int64_t iterations = 1000, interval = 100;
    std::string path = "gray-scott.h5";
    double rel_error = 0;
    bool append = false, output = true, predictor = false;
};

inline bool parse_number(const char* text, int64_t least, int64_t& number) {
    char rest;
    return sscanf(text, "%" SCNd64 "%c", &number, &rest) == 1 && number >= least;
}

inline bool parse_real(const char* text, double& number) {
    char rest;
    return sscanf(text, "%lf%c", &number, &rest) == 1;
}

inline bool parse_shape(const char* text, int64_t (&shape)[3]) {
    if (parse_number(text, 1, shape[0])) return shape[2] = shape[1] = shape[0], true;
    char rest;
    return sscanf(text, "%" SCNd64 "x%" SCNd64 "x%" SCNd64 "%c", &shape[0], &shape[1], &shape[2], &rest) == 3;
}

inline std::optional<Settings> parse_settings(int argc, char** argv) {
    Settings settings;
    for (int i = 1; i < argc; i++) {
        const std::string flag = argv[i];
        if (flag == "--append") {
            settings.append = true;
        } else if (flag == "--no-output") {
            settings.output = false;
        } else if (flag == "--predictor") {
            settings.predictor = true;
        } else if (++i == argc) {
            return {};
        } else if (flag == "--output") {
            settings.path = argv[i];
        } else if (!(flag == "--size" && parse_shape(argv[i], settings.shape)) &&
                   !(flag == "--rel-error" && parse_real(argv[i], settings.rel_error)) &&
                   !(flag == "--iterations" && parse_number(argv[i], 0, settings.iterations)) &&
                   !(flag == "--interval" && parse_number(argv[i], 1, settings.interval))) {
            return {};
        }
    }
    return settings;
}
