// Encrypts text with OpenSSL's ChaCha20.
#include "../workload.h"
#include <openssl/evp.h>

static const uint8_t KEY[32] = {1, 2, 3}, NONCE[16] = {4, 5, 6};

static EVP_CIPHER_CTX *context;
static const uint8_t *text;
static int text_size;

void prepare(const uint8_t *input, size_t size) {
    text = input;
    text_size = (int)size;
    context = EVP_CIPHER_CTX_new();
    REQUIRE(context && EVP_EncryptInit_ex(context, EVP_chacha20(), NULL, KEY, NONCE));
}

void work(void) {
    int size;
    REQUIRE(EVP_EncryptInit_ex(context, NULL, NULL, KEY, NONCE));
    REQUIRE(EVP_EncryptUpdate(context, output, &size, text, text_size));
    output_size = size;
}
