#include "tiny.h"

// Never set. It is volatile so that the compiler keeps the load through it.
static const long *volatile nowhere;

long tiny_add(long a, long b) {
    return a + b;
}

long tiny_ends(const uint8_t *bytes, size_t size) {
    return bytes[0] + bytes[size - 1];
}

long tiny_each(long (*visit)(void *context, long item), void *context, long count) {
    long sum = 0;
    for (long item = 0; item < count; item++) {
        sum += visit(context, item);
    }
    return sum;
}

long tiny_crash(void) {
    return *nowhere;
}
