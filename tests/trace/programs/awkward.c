/* Does what is hard on a tracer, and prints what it sees. The output must be the same with and without one. */
#define _GNU_SOURCE
#include <errno.h>
#include <fcntl.h>
#include <pthread.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/resource.h>
#include <sys/stat.h>
#include <sys/syscall.h>
#include <sys/time.h>
#include <sys/wait.h>
#include <unistd.h>

#define SHOW(call)                                                      \
    do {                                                                \
        errno = 77;                                                     \
        long value = (long)(call);                                      \
        printf("%s = %ld, errno %d\n", #call, value, errno);            \
    } while (0)

static int create(const char *name) { return open(name, O_WRONLY | O_CREAT | O_TRUNC, 0640); }

static void fill(int fd, int times) {
    while (times--)
        if (write(fd, "12345678", 8) != 8) _exit(9);
}

static void errors(void) {
    struct stat status;
    char byte, *volatile nowhere = (char *)8;
    SHOW(create("first"));
    SHOW(write(3, "x", 1));
    SHOW(read(3, &byte, 1));
    SHOW(write(3, nowhere, 1));
    SHOW(fstat(3, &status) + (status.st_mode & 0777));
    SHOW(open("missing/file", O_RDONLY));
    SHOW(open(nowhere, O_RDONLY));
    SHOW(stat(nowhere, &status));
    SHOW(access(nowhere, F_OK));
    SHOW(fopen("missing/file", "r"));
    SHOW(lseek(3, -5, SEEK_SET));
    SHOW(posix_fallocate(99, 0, 1));
    SHOW(close(-1));
    SHOW(close(3));
    SHOW(write(3, "x", 1));
    SHOW(write(create("/dev/full"), "x", 1));
    SHOW(close(3));
}

static void reap(pid_t child) {
    int status;
    waitpid(child, &status, 0);
    printf("status %x\n", status);
}

static void children(char *self) {
    int fd = create("shared");
    fill(fd, 10);
    fflush(stdout);
    pid_t child = fork();
    if (!child) fill(fd, 100), _exit(3);
    reap(child);
    /* This child changes its descriptors in its parent's memory. */
    if (!(child = vfork())) {
        close(fd);
        create("vforked");
        execl(self, self, "fill", (char *)NULL);
        _exit(8);
    }
    reap(child);
    fill(fd, 1000);
    dup2(create("replaced"), fd);
    fill(fd, 7);
    close_range(3, ~0u, 0);
    SHOW(system("exit 5"));
}

static void *filler(void *fd) { return fill((int)(long)fd, 20000), NULL; }

static void cleaned(void *unused) { puts("cleaned up"); }

static void *blocked(void *fd) {
    char byte;
    pthread_cleanup_push(cleaned, NULL);
    if (read((int)(long)fd, &byte, 1)) abort();
    pthread_cleanup_pop(0);
    return NULL;
}

static void threads(void) {
    pthread_t all[4];
    long fd = create("threads");
    for (int at = 0; at < 4; at++) pthread_create(&all[at], NULL, filler, (void *)fd);
    /* Each child is made while another thread may be inside the tracer. */
    for (int at = 0; at < 20; at++) {
        pid_t child = fork();
        if (!child) fill((int)fd, 1), _exit(0);
        waitpid(child, NULL, 0);
    }
    for (int at = 0; at < 4; at++) pthread_join(all[at], NULL);
    int ends[2];
    void *result;
    SHOW(pipe(ends));
    pthread_create(all, NULL, blocked, (void *)(long)ends[0]);
    pthread_cancel(all[0]);
    pthread_join(all[0], &result);
    SHOW(result == PTHREAD_CANCELED);
}

static int handler_fd;
static volatile sig_atomic_t ticks;

static void tick(int signal) {
    if (ticks < 500) fill(handler_fd, 1), ticks++;
}

static void handlers(void) {
    int fd = create("interrupted");
    handler_fd = create("handler");
    sigaction(SIGALRM, &(struct sigaction){.sa_handler = tick, .sa_flags = SA_RESTART}, NULL);
    setitimer(ITIMER_REAL, &(struct itimerval){{0, 200}, {0, 200}}, NULL);
    while (ticks < 500) fill(fd, 1);
    setitimer(ITIMER_REAL, &(struct itimerval){{0, 0}, {0, 0}}, NULL);
}

/* Each time, a number that was closed out of the tracer's sight comes back for something else. */
static void reused(void) {
    char bytes[8];
    int fd = create("duplicated"), ends[2];
    FILE *stream = popen("echo", "r");
    SHOW(read(fileno(stream), bytes, 8));
    SHOW(pclose(stream));
    int copy = fcntl(fd, F_DUPFD, 0);
    fill(copy, 3);
    SHOW(close(copy));
    SHOW(fclose(fopen("first", "rm")));
    fill(copy = fcntl(fd, F_DUPFD, 0), 2);
    SHOW(syscall(SYS_close, copy));
    SHOW(pipe(ends));
    fill(ends[1], 1);
    SHOW(read(ends[0], bytes, 8));
    fill(memfd_create("memory", 0), 1);
}

static void no_descriptors(void) {
    int fd = create("crowded"), last = fd;
    setrlimit(RLIMIT_NOFILE, &(struct rlimit){32, 32});
    for (int next; (next = dup(fd)) >= 0;) last = next;
    fill(fd, 200000);
    SHOW(close(last));
}

int main(int count, char **words) {
    if (count > 1) return fill(3, 5), 4;
    errors();
    children(words[0]);
    threads();
    handlers();
    reused();
    no_descriptors();
    return 42;
}
