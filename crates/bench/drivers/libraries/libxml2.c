// Streams through a document with libxml2's reader, as `xmllint --stream` does.
#include "../workload.h"
#include <libxml/xmlreader.h>
#include <string.h>

static const char *document;
static int document_size;

void prepare(const uint8_t *input, size_t size) {
    document = (const char *)input;
    document_size = (int)size;
}

static void note(const xmlChar *text) {
    if (text) {
        tally = mix(tally, strlen((const char *)text) << 8 | text[0]);
    }
}

void work(void) {
    xmlTextReaderPtr reader = xmlReaderForMemory(document, document_size, NULL, NULL, 0);
    REQUIRE(reader);
    tally = 0;
    int status;
    while ((status = xmlTextReaderRead(reader)) == 1) {
        note(xmlTextReaderConstName(reader));
        note(xmlTextReaderConstValue(reader));
    }
    REQUIRE(status == 0);
    xmlFreeTextReader(reader);
}
