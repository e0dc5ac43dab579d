/* The benchmark's records and their checksum, in plain C. They match Cairn's `sequence` spy and `counting` sink. */
#pragma once

#include <stdbool.h>
#include <stdint.h>
#include <string.h>

enum { FIELDS = 16 };

struct record {
    uint64_t time, seq;
    double v[FIELDS];
};

/* The output function of SplitMix64. */
static inline uint64_t scramble(uint64_t n) {
    n = (n + 1) * 0x9e3779b97f4a7c15;
    n = (n ^ n >> 30) * 0xbf58476d1ce4e5b9;
    n = (n ^ n >> 27) * 0x94d049bb133111eb;
    return n ^ n >> 31;
}

struct generator {
    bool random;
    uint64_t starts[FIELDS];
};

/* `sequence` with seed 0, on a host named `bench`. */
static inline struct generator generator(bool random) {
    struct generator made = {.random = random};
    uint64_t seed = scramble(0);
    for (const char *host = "bench"; *host; host++) seed = scramble(seed ^ (uint8_t)*host);
    for (unsigned field = 0; field < FIELDS; field++) made.starts[field] = scramble(seed ^ field);
    return made;
}

static inline void generate(const struct generator *from, uint64_t seq, struct record *record) {
    record->seq = seq;
    if (from->random) {
        for (int field = 0; field < FIELDS; field++)
            record->v[field] = (double)(int64_t)(scramble(from->starts[field] + seq) >> 11) * 0x1p-53;
    } else {
        for (int field = 0; field < FIELDS; field++) record->v[field] = (double)(int64_t)seq + field;
    }
}

/* A stream's checksum is the wrapping sum of these. The weights tell the fields apart. */
static inline uint64_t checksum(const struct record *record) {
    uint64_t sum = record->seq, bits;
    for (unsigned field = 0; field < FIELDS; field++) {
        memcpy(&bits, &record->v[field], sizeof bits);
        sum += (2 * field + 3) * bits;
    }
    return sum;
}
