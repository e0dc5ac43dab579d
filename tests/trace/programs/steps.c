/* Writes 100 bytes to a file at a time, as its arguments say: a number of writes, `start`, `stop`, `kill`, `!COMMAND`, `sync`
 * over and over for a second or two, or `until NAME` to go on until that file exists. It prints the number of writes so far
 * after each argument. A file named `late` is opened after a second. */
#include <fcntl.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <time.h>

#include "cairn_trace.h"

int main(int count, char **words) {
    static char block[100];
    if (!strcmp(words[1], "late")) sleep(1);
    int fd = open(words[1], O_WRONLY | O_CREAT | O_APPEND, 0666);
    long writes = 0;
    for (int at = 2; at < count; at++) {
        if (!strcmp(words[at], "start")) cairn_trace_start();
        if (!strcmp(words[at], "stop")) cairn_trace_stop();
        if (!strcmp(words[at], "kill")) raise(SIGKILL);
        if (!strcmp(words[at], "sync"))
            for (time_t until = time(NULL) + 2, syncs = 0; syncs < 100 || time(NULL) < until; syncs++) fsync(fd);
        if (words[at][0] == '!' && system(words[at] + 1)) return 1;
        for (long left = atol(words[at]); left > 0; left--) writes += write(fd, block, sizeof block) > 0;
        if (!strcmp(words[at], "until"))
            for (at++; writes < 100000 && access(words[at], F_OK); usleep(5000)) writes += write(fd, block, sizeof block) > 0;
        dprintf(1, "%ld\n", writes);
    }
    return 0;
}
