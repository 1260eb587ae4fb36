// Compresses text at zstd's default level, and expands it again.
#include "../workload.h"
#include <zstd.h>

static ZSTD_CCtx *packer;
static ZSTD_DCtx *unpacker;
static uint8_t packed[ROOM];
static const uint8_t *text;
static size_t text_size;

void prepare(const uint8_t *input, size_t size) {
    text = input;
    text_size = size;
    packer = ZSTD_createCCtx();
    unpacker = ZSTD_createDCtx();
    REQUIRE(packer && unpacker);
}

void work(void) {
    tally = ZSTD_compressCCtx(packer, packed, ROOM, text, text_size, ZSTD_CLEVEL_DEFAULT);
    REQUIRE(!ZSTD_isError(tally));
    output_size = ZSTD_decompressDCtx(unpacker, output, ROOM, packed, tally);
    REQUIRE(output_size == text_size);
}
