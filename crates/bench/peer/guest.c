// What a workload needs inside the WebAssembly module, in place of `rounds.c` and a system.
#include "../drivers/workload.h"

void fail(const char *file, int line) {
    (void)file;
    (void)line;
    __builtin_trap();
}

uint8_t *input_room(void) {
    static uint8_t input[ROOM];
    return input;
}
