/* Prints the checksum that both sides must reach, computed by neither.
 *
 *   expect pipeline|bridge COUNT
 */
#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>

#include "records.h"

int main(int argc, char **argv) {
    if (argc != 3) return fputs("usage: expect pipeline|bridge COUNT\n", stderr), 2;
    bool bridge = !strcmp(argv[1], "bridge");
    struct generator source = generator(bridge);
    struct record record;
    uint64_t count = strtoull(argv[2], NULL, 10), sum = 0;
    for (uint64_t seq = 0; seq < count; seq++) {
        generate(&source, seq, &record);
        for (int field = 0; field < FIELDS && !bridge; field++) record.v[field] *= 2;
        sum += checksum(&record);
    }
    printf("%016" PRIx64 "\n", sum);
}
