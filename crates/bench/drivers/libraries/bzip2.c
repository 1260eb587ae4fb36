// Expands a .bz2 file, as `bzip2 -d` does.
#include "../workload.h"
#include <bzlib.h>

enum { BLOCK_OF_100_KB = 1 };

static char packed[ROOM];
static unsigned packed_size = ROOM;

void prepare(const uint8_t *input, size_t size) {
    REQUIRE(BZ2_bzBuffToBuffCompress(packed, &packed_size, (char *)input, size, BLOCK_OF_100_KB, 0,
                                     0) == BZ_OK);
}

void work(void) {
    unsigned size = ROOM;
    REQUIRE(BZ2_bzBuffToBuffDecompress((char *)output, &size, packed, packed_size, 0, 0) == BZ_OK);
    output_size = size;
}
