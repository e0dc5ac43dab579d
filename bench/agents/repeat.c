/* Runs a command several times, one after the other, with its last word as a number that counts up. Prints the mean
 * microseconds from its start to its end. A shell's own fork would take longer than some commands. */
#include <spawn.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/wait.h>
#include <time.h>

extern char **environ;

int main(int argc, char **argv) {
    if (argc < 4) return fputs("usage: repeat TIMES PROGRAM [WORD]... NUMBER\n", stderr), 2;
    int times = atoi(argv[1]), first = atoi(argv[argc - 1]), status;
    char number[16];
    struct timespec began, ended;
    argv[argc - 1] = number;
    clock_gettime(CLOCK_MONOTONIC, &began);
    for (int at = 0; at < times; at++) {
        pid_t child;
        sprintf(number, "%d", first + at);
        if (posix_spawn(&child, argv[2], NULL, NULL, argv + 2, environ) || waitpid(child, &status, 0) < 0 || status)
            return fprintf(stderr, "%s failed\n", argv[2]), 1;
    }
    clock_gettime(CLOCK_MONOTONIC, &ended);
    printf("%.1f\n", ((ended.tv_sec - began.tv_sec) * 1e6 + (ended.tv_nsec - began.tv_nsec) / 1e3) / times);
}
