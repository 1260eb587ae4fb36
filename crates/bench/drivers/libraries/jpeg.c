// Encodes a picture at quality 85, and decodes it again. libjpeg exits on an error.
#include "../workload.h"
#include <stdio.h>

#include <jpeglib.h>

enum { SIDE = 384, COLORS = 3, ROW = SIDE * COLORS };

static struct jpeg_compress_struct encoder;
static struct jpeg_decompress_struct decoder;
static struct jpeg_error_mgr errors;
static uint8_t picture[SIDE][ROW], packed[ROOM];

// Gradients with some edges, and the input as grain.
void prepare(const uint8_t *input, size_t size) {
    for (size_t y = 0; y < SIDE; y++) {
        for (size_t i = 0; i < ROW; i++) {
            size_t x = i / COLORS;
            size_t shade = (x * (1 + i % COLORS) + y * 2 + x * y / 256) / 3 % 224;
            picture[y][i] = shade + input[(y * SIDE + x) % size] % 24;
        }
    }
    encoder.err = decoder.err = jpeg_std_error(&errors);
    jpeg_create_compress(&encoder);
    jpeg_create_decompress(&decoder);
    encoder.image_width = encoder.image_height = SIDE;
    encoder.input_components = COLORS;
    encoder.in_color_space = JCS_RGB;
    jpeg_set_defaults(&encoder);
    jpeg_set_quality(&encoder, 85, TRUE);
}

void work(void) {
    uint8_t *file = packed;
    unsigned long size = ROOM;
    jpeg_mem_dest(&encoder, &file, &size);
    jpeg_start_compress(&encoder, TRUE);
    while (encoder.next_scanline < SIDE) {
        JSAMPROW row = picture[encoder.next_scanline];
        jpeg_write_scanlines(&encoder, &row, 1);
    }
    jpeg_finish_compress(&encoder);

    jpeg_mem_src(&decoder, file, size);
    jpeg_read_header(&decoder, TRUE);
    jpeg_start_decompress(&decoder);
    for (output_size = 0; decoder.output_scanline < SIDE; output_size += ROW) {
        JSAMPROW row = output + output_size;
        REQUIRE(jpeg_read_scanlines(&decoder, &row, 1) == 1);
    }
    jpeg_finish_decompress(&decoder);
    tally = size;
}
