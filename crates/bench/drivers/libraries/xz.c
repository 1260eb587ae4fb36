// Expands an .xz file, as `xz -d` does.
#include "../workload.h"
#include <lzma.h>

static uint8_t packed[ROOM];
static size_t packed_size;

void prepare(const uint8_t *input, size_t size) {
    lzma_options_lzma options;
    REQUIRE(!lzma_lzma_preset(&options, LZMA_PRESET_DEFAULT));
    options.dict_size = size;
    lzma_filter filters[] = {{LZMA_FILTER_LZMA2, &options}, {LZMA_VLI_UNKNOWN, NULL}};
    REQUIRE(lzma_stream_buffer_encode(filters, LZMA_CHECK_CRC64, NULL, input, size, packed,
                                      &packed_size, ROOM) == LZMA_OK);
}

void work(void) {
    uint64_t memory_limit = UINT64_MAX;
    size_t used = 0;
    output_size = 0;
    REQUIRE(lzma_stream_buffer_decode(&memory_limit, 0, NULL, packed, &used, packed_size, output,
                                      &output_size, ROOM) == LZMA_OK);
}
