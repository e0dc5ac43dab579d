/* Prints the CPU microseconds of a process, those of threads that have ended included. /proc has that only in ticks. */
#include <stdio.h>
#include <stdlib.h>
#include <time.h>

int main(int argc, char **argv) {
    clockid_t clock;
    struct timespec time;
    if (argc != 2 || clock_getcpuclockid(atoi(argv[1]), &clock) || clock_gettime(clock, &time))
        return fputs("usage: cpu PID, of a process that is running\n", stderr), 2;
    printf("%lld\n", time.tv_sec * 1000000LL + time.tv_nsec / 1000);
}
