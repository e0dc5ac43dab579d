/* Does the same small piece of work again and again, so that whatever else runs on its CPU shows as a slow step.
 *
 *   noise                  prints how many turns of the work take 1 ms
 *   noise TURNS STEPS      prints the nanoseconds that each step took
 */
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <time.h>

static long now(void) {
    struct timespec time;
    clock_gettime(CLOCK_MONOTONIC, &time);
    return time.tv_sec * 1000000000 + time.tv_nsec;
}

/* Each turn needs the one before, and touches no memory. */
static long step(long turns) {
    long began = now();
    for (uint64_t state = 1; turns > 0; turns--) {
        state = state * 6364136223846793005 + 1;
        __asm__ volatile("" : "+r"(state));
    }
    return now() - began;
}

int main(int argc, char **argv) {
    if (argc == 1) {
        long turns = 1000000, least = step(turns);
        for (int trial = 0; trial < 500; trial++) {
            long taken = step(turns);
            if (taken < least) least = taken;
        }
        return printf("%ld\n", turns * 1000000 / least) < 0;
    }
    long steps = argc == 3 ? atol(argv[2]) : 0, *taken = steps > 0 ? calloc(steps, sizeof *taken) : NULL;
    if (!taken) return fputs("usage: noise [TURNS STEPS]\n", stderr), 2;
    for (long at = 0, turns = atol(argv[1]); at < steps; at++) taken[at] = step(turns);
    for (long at = 0; at < steps; at++) printf("%ld\n", taken[at]);
}
