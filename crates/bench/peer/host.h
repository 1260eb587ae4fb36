// Offers a module that wasm2c has compiled to `rounds.c`, as if it were a native workload.
// It is included after the generated code, whose names it uses.
#include "../drivers/workload.h"
#include <string.h>

#if !WASM_RT_USE_SEGUE || !WASM_RT_SEGUE_FREE_SEGMENT || !WASM_RT_MEMCHECK_GUARD_PAGES
#error "this would not be wasm2c's fastest mode"
#endif

static w2c_module module;

void prepare(const uint8_t *input, size_t size) {
    wasm_rt_init();
    wasm2c_module_instantiate(&module);
    w2c_module_0x5Finitialize(&module);
    uint32_t room = w2c_module_input_room(&module);
    memcpy(w2c_module_memory(&module)->data + room, input, size);
    w2c_module_prepare(&module, room, size);
}

void work(void) {
    w2c_module_work(&module);
}

uint64_t checksum(void) {
    return w2c_module_checksum(&module);
}
