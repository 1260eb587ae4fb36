// Expands text that zlib compressed at its default level.
#include "../workload.h"
#include <zlib.h>

static z_stream stream;
static uint8_t packed[ROOM];
static uLongf packed_size = ROOM;

void prepare(const uint8_t *input, size_t size) {
    REQUIRE(compress(packed, &packed_size, input, size) == Z_OK);
    REQUIRE(inflateInit(&stream) == Z_OK);
}

void work(void) {
    REQUIRE(inflateReset(&stream) == Z_OK);
    stream.next_in = packed;
    stream.avail_in = packed_size;
    stream.next_out = output;
    stream.avail_out = ROOM;
    REQUIRE(inflate(&stream, Z_FINISH) == Z_STREAM_END);
    output_size = stream.total_out;
}
