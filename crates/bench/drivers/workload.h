// What a workload offers to `rounds.c`. It does no I/O, so it also builds as WebAssembly.
#pragma once

#include <stddef.h>
#include <stdint.h>

// Called once, off the clock. The input lasts, and is followed by a zero byte.
void prepare(const uint8_t *input, size_t size);

// One pass, on the clock. Every pass leaves the same in `output` and `tally`.
void work(void);

// Sums up `output` and `tally`, and clears them, so that a pass which does nothing shows.
uint64_t checksum(void);

enum { ROOM = 1 << 20 };
extern uint8_t output[ROOM];
extern size_t output_size;
extern uint64_t tally;

static inline uint64_t mix(uint64_t sum, uint64_t value) {
    return (sum ^ value) * 0x100000001b3 + 1;
}

_Noreturn void fail(const char *file, int line);

#define REQUIRE(condition) ((condition) ? (void)0 : fail(__FILE__, __LINE__))
