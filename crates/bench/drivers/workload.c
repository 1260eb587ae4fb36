#include "workload.h"
#include <string.h>

uint8_t output[ROOM];
size_t output_size;
uint64_t tally;

uint64_t checksum(void) {
    REQUIRE(output_size > 0 || tally != 0);
    uint64_t sum = tally;
    for (size_t i = 0; i < output_size; i++) {
        sum = mix(sum, output[i]);
    }
    memset(output, 0, output_size);
    output_size = tally = 0;
    return sum;
}
