// The floor for derived counters: only the arithmetic, on counters that are already in memory. It prints the CPU
// microseconds of one round over all routers, and the mean ratio.
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <time.h>

enum { TILES = 40, EACH = 20, CHANNELS = 8, ROUNDS = 10 };

static double cpu_micros(void) {
    struct timespec now;
    clock_gettime(CLOCK_PROCESS_CPUTIME_ID, &now);
    return now.tv_sec * 1e6 + now.tv_nsec / 1e3;
}

int main(int argc, char **argv) {
    size_t count = argc == 2 ? strtoul(argv[1], NULL, 10) * TILES * EACH : 0;
    uint64_t *now = calloc(count, sizeof *now), *before = calloc(count, sizeof *before);
    double used = 0, sum = 0;
    if (!count || !now || !before) return 2;
    for (int round = 0; round <= ROUNDS; round++) {
        for (size_t at = 0; at < count; at++) now[at] += random() % 2048;
        double began = cpu_micros();
        for (size_t tile = 0; tile < count; tile += EACH) {
            uint64_t flits = 0;
            for (int at = 1; at <= CHANNELS; at++) flits += now[tile + at] - before[tile + at];
            if (round && flits) sum += (double)(now[tile] - before[tile]) / flits;
            for (int at = 0; at < EACH; at++) before[tile + at] = now[tile + at];
        }
        if (round) used += cpu_micros() - began;
    }
    printf("%f %f\n", used / ROUNDS, sum / ROUNDS / (count / EACH));
}
