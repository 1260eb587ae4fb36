// Parses a document with expat, with handlers for elements and text.
#include "../workload.h"
#include <expat.h>

static XML_Parser parser;
static const char *document;
static int document_size;

void prepare(const uint8_t *input, size_t size) {
    document = (const char *)input;
    document_size = (int)size;
    parser = XML_ParserCreate(NULL);
    REQUIRE(parser);
}

static void on_end(void *data, const char *name) {
    (void)data;
    tally = mix(tally, name[0]);
}

static void on_start(void *data, const char *name, const char **attributes) {
    (void)data;
    tally = mix(tally, name[0]);
    for (; *attributes; attributes++) {
        tally = mix(tally, **attributes);
    }
}

static void on_text(void *data, const char *text, int size) {
    (void)data;
    tally = mix(tally, size << 8 | text[0]);
}

void work(void) {
    REQUIRE(XML_ParserReset(parser, NULL));
    // A random salt would give each process other collisions.
    XML_SetHashSalt(parser, 1);
    XML_SetElementHandler(parser, on_start, on_end);
    XML_SetCharacterDataHandler(parser, on_text);
    tally = 0;
    REQUIRE(XML_Parse(parser, document, document_size, XML_TRUE) == XML_STATUS_OK);
}
