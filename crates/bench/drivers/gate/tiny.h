// A library that does next to nothing, so that a call's time is the gate's.
#pragma once

#include <stddef.h>
#include <stdint.h>

long tiny_add(long a, long b);
long tiny_ends(const uint8_t *bytes, size_t size);
long tiny_each(long (*visit)(void *context, long item), void *context, long count);
long tiny_crash(void);
