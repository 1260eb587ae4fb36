// Crosses into libtiny in one way. The input names the way, and the crossings in a pass.
#include "../workload.h"
#include "tiny.h"
#include <stdlib.h>
#include <string.h>

static long scalar(long count) {
    long sum = 0;
    for (long i = 0; i < count; i++) {
        sum += tiny_add(i, 1);
    }
    return sum;
}

static long buffer(long count) {
    static const uint8_t bytes[64] = {[0] = 3, [63] = 4};
    long sum = 0;
    for (long i = 0; i < count; i++) {
        sum += tiny_ends(bytes, sizeof bytes);
    }
    return sum;
}

static long visit(void *context, long item) {
    return *(const long *)context + item;
}

static long callback(long count) {
    long offset = 5;
    return tiny_each(visit, &offset, count);
}

static long fault(long count) {
    for (long i = 0; i < count; i++) {
        REQUIRE(tiny_crash() == -1);
        REQUIRE(tiny_add(i, 1) == i + 1);
    }
    return count;
}

static const struct {
    const char *name;
    long (*cross)(long count);
} WAYS[] = {{"scalar", scalar}, {"buffer", buffer}, {"callback", callback}, {"fault", fault}};

static long (*cross)(long count);
static long crossings;

void prepare(const uint8_t *input, size_t size) {
    (void)size;
    char *name;
    crossings = strtol((const char *)input, &name, 10);
    for (size_t i = 0; i < sizeof WAYS / sizeof *WAYS; i++) {
        if (strcmp(name + 1, WAYS[i].name) == 0) {
            cross = WAYS[i].cross;
        }
    }
    REQUIRE(cross);
}

void work(void) {
    tally = cross(crossings);
}
