// Runs a workload on request, and times it from the inside.
//
// Standard input has the input's size as a line, the input, and then a line for each round with its
// number of passes. Each round is answered with wall nanoseconds, CPU nanoseconds and a checksum.
#include "workload.h"
#include <inttypes.h>
#include <malloc.h>
#include <stdio.h>
#include <stdlib.h>
#include <time.h>

void fail(const char *file, int line) {
    fprintf(stderr, "the check at %s:%d failed\n", file, line);
    exit(1);
}

// Zero at the end of the input.
static size_t read_number(void) {
    char line[32];
    return fgets(line, sizeof line, stdin) ? strtoul(line, NULL, 10) : 0;
}

static int64_t now(clockid_t clock) {
    struct timespec time;
    REQUIRE(clock_gettime(clock, &time) == 0);
    return time.tv_sec * 1000000000 + time.tv_nsec;
}

int main(void) {
    // The first touch of a page is slow and erratic on virtual machines, so the heap keeps its own.
    mallopt(M_MMAP_THRESHOLD, 32 << 20);
    mallopt(M_TRIM_THRESHOLD, 256 << 20);

    static uint8_t input[ROOM];
    size_t size = read_number();
    REQUIRE(size < ROOM && fread(input, 1, size, stdin) == size);
    prepare(input, size);

    for (size_t passes; (passes = read_number()) > 0;) {
        int64_t cpu = now(CLOCK_PROCESS_CPUTIME_ID);
        int64_t wall = now(CLOCK_MONOTONIC);
        while (passes-- > 0) {
            work();
        }
        wall = now(CLOCK_MONOTONIC) - wall;
        cpu = now(CLOCK_PROCESS_CPUTIME_ID) - cpu;
        printf("%" PRId64 " %" PRId64 " %016" PRIx64 "\n", wall, cpu, checksum());
        REQUIRE(fflush(stdout) == 0);
    }
    return 0;
}
