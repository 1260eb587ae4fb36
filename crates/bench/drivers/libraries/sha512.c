// Hashes text with OpenSSL's SHA-512.
#include "../workload.h"
#include <openssl/evp.h>

static EVP_MD_CTX *context;
static const uint8_t *text;
static size_t text_size;

void prepare(const uint8_t *input, size_t size) {
    text = input;
    text_size = size;
    context = EVP_MD_CTX_new();
    REQUIRE(context && EVP_DigestInit_ex(context, EVP_sha512(), NULL));
}

void work(void) {
    unsigned size;
    REQUIRE(EVP_DigestInit_ex(context, NULL, NULL));
    REQUIRE(EVP_DigestUpdate(context, text, text_size));
    REQUIRE(EVP_DigestFinal_ex(context, output, &size));
    output_size = size;
}
