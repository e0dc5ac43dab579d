/* The least that a node agent can do: once a second, one read of each of six open files, and one write of 1 KiB to a
 * TCP connection. It parses nothing and encrypts nothing.
 *
 *   floor receive        writes its port to standard error, and at the end the number of rounds that came
 *   floor send PORT      runs for an hour, or until it is killed
 */
#include <arpa/inet.h>
#include <fcntl.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <time.h>
#include <unistd.h>

enum { FILES = 6, MESSAGE = 1024, MOST_ROUNDS = 3600 };

static char buffer[1 << 20];

static long check(long result, const char *what) {
    if (result < 0) perror(what), exit(1);
    return result;
}

static void receive(int listener, struct sockaddr_in address) {
    socklen_t size = sizeof address;
    check(bind(listener, (struct sockaddr *)&address, size), "bind");
    check(listen(listener, 1), "listen");
    check(getsockname(listener, (struct sockaddr *)&address, &size), "getsockname");
    fprintf(stderr, "listening on %d\n", ntohs(address.sin_port));
    long peer = check(accept(listener, NULL, NULL), "accept"), bytes = 0, more;
    while ((more = check(read(peer, buffer, sizeof buffer), "read"))) bytes += more;
    printf("%ld\n", bytes / MESSAGE);
}

static void send_rounds(int peer, struct sockaddr_in address) {
    const char *paths[FILES] = {"/proc/stat",    "/proc/meminfo",   "/proc/vmstat",
                                "/proc/net/dev", "/proc/diskstats", "/proc/loadavg"};
    int files[FILES];
    for (int at = 0; at < FILES; at++) files[at] = check(open(paths[at], O_RDONLY), paths[at]);
    check(connect(peer, (struct sockaddr *)&address, sizeof address), "connect");
    struct timespec tick = {time(NULL), 0};
    for (int round = 0; round < MOST_ROUNDS; round++) {
        tick.tv_sec++;
        clock_nanosleep(CLOCK_REALTIME, TIMER_ABSTIME, &tick, NULL);
        for (int at = 0; at < FILES; at++) check(pread(files[at], buffer, sizeof buffer, 0), paths[at]);
        check(write(peer, buffer, MESSAGE), "write");
    }
}

int main(int argc, char **argv) {
    struct sockaddr_in address = {.sin_family = AF_INET, .sin_addr = {htonl(INADDR_LOOPBACK)}};
    int end = check(socket(AF_INET, SOCK_STREAM, 0), "socket");
    if (argc == 2 && !strcmp(argv[1], "receive")) {
        receive(end, address);
    } else if (argc == 3 && !strcmp(argv[1], "send")) {
        address.sin_port = htons(atoi(argv[2]));
        send_rounds(end, address);
    } else {
        return fputs("usage: floor receive | send PORT\n", stderr), 2;
    }
}
