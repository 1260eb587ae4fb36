// Compresses text at zlib's default level.
#include "../workload.h"
#include <zlib.h>

static z_stream stream;
static const uint8_t *text;
static size_t text_size;

void prepare(const uint8_t *input, size_t size) {
    text = input;
    text_size = size;
    REQUIRE(deflateInit(&stream, Z_DEFAULT_COMPRESSION) == Z_OK);
}

void work(void) {
    REQUIRE(deflateReset(&stream) == Z_OK);
    stream.next_in = (uint8_t *)text;
    stream.avail_in = text_size;
    stream.next_out = output;
    stream.avail_out = ROOM;
    REQUIRE(deflate(&stream, Z_FINISH) == Z_STREAM_END);
    output_size = stream.total_out;
}
