// Finds every match of a few patterns with PCRE2's interpreter.
#define PCRE2_CODE_UNIT_WIDTH 8
#include "../workload.h"
#include <pcre2.h>

static const char *const PATTERNS[] = {
    "\\b(\\w+)\\s+\\1\\b",
    "(?i)\\b(?:te|an|or|is)[a-z]*(?:t|n)\\b",
    "(?m)^[A-Z]\\w*(?: \\w+){3,6}\\.$",
    "[aeiou][^aeiou ]+e(?= [st])",
};
enum { COUNT = sizeof PATTERNS / sizeof *PATTERNS };

static pcre2_code *compiled[COUNT];
static pcre2_match_data *match;
static const uint8_t *text;
static size_t text_size;

void prepare(const uint8_t *input, size_t size) {
    text = input;
    text_size = size;
    for (int i = 0; i < COUNT; i++) {
        int error;
        size_t offset;
        PCRE2_SPTR pattern = (PCRE2_SPTR)PATTERNS[i];
        compiled[i] = pcre2_compile(pattern, PCRE2_ZERO_TERMINATED, 0, &error, &offset, NULL);
        REQUIRE(compiled[i]);
    }
    match = pcre2_match_data_create(4, NULL);
    REQUIRE(match);
}

void work(void) {
    const size_t *span = pcre2_get_ovector_pointer(match);
    tally = 0;
    for (int i = 0; i < COUNT; i++) {
        size_t from = 0;
        int status;
        while ((status = pcre2_match(compiled[i], text, text_size, from, 0, match, NULL)) > 0) {
            tally = mix(mix(tally, span[0]), span[1]);
            from = span[1];
        }
        REQUIRE(status == PCRE2_ERROR_NOMATCH && from > 0);
    }
}
