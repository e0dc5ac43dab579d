/* What the parts of the library share.
 *
 * The library runs inside any call of any program, signal handlers included. So it takes no memory from malloc, keeps no
 * descriptor open, and makes its own system calls directly. */
#pragma once
#include <errno.h>
#include <fcntl.h>
#include <limits.h>
#include <stdbool.h>
#include <stddef.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <sys/syscall.h>
#include <time.h>
#include <unistd.h>

#include "format.h"

_Static_assert(sizeof(long) == 8, "tracing needs a 64-bit machine");

#define PER_THREAD static __thread __attribute__((tls_model("initial-exec")))
#define LOAD(place) __atomic_load_n(&(place), __ATOMIC_ACQUIRE)
#define STORE(place, value) __atomic_store_n(&(place), value, __ATOMIC_RELEASE)
#define COUNT(array) (sizeof(array) / sizeof *(array))

static const unsigned char sort_of[] = {
#define CALL(name, sort) sort,
#include "calls.def"
#undef CALL
};

#define NO_FD (-1)
#define NO_OFFSET (-1)
#define ASK_OFFSET (-2) /* the descriptor's position after the call tells */

struct file {
    struct counters *counters, *live;
    struct file *same_hash;
    int64_t ends[2]; /* of the last read and write, or NO_OFFSET */
    uint32_t number;
};

/* One call, as a wrapper hands it over. */
struct call {
    uint64_t start, end;
    int64_t result; /* minus errno if it failed */
    int64_t offset;
    const char *path; /* relative to `fd`, if there is one */
    struct file *file;
    int fd;
    int peer;
    uint64_t tag;
    unsigned char id;
    bool creates, message, begins;
};

#define MAX_FILES 65536
#define MAX_FDS 65536

/* Private to one process: a forked child makes its own. */
struct process {
    int lock;
    bool stuck;  /* a thread gave up waiting for the lock, so the others need not wait */
    bool failed; /* there is no trace file, and will be none */
    int pid;
    uint64_t born; /* or 0 if its trace begins with its first call */
    uint64_t uncounted;
    char trace_path[PATH_MAX], live_path[PATH_MAX], scratch[2 * PATH_MAX];

    struct header draft, *header, *live;
    struct block *files_block, *events_block;
    uint64_t event_bytes;
    struct {
        uint64_t end, file, thread;
        int64_t offset, result;
    } before;

    uint64_t next_look; /* at the patrol's wishes */
    struct control control;
    const char *patrol; /* the setting that names the directory in which they were found */
    char boot[40];

    uint32_t file_count, highest_fd;
    struct file *by_hash[4096], *by_fd[MAX_FDS];
    struct file files[MAX_FILES];
};

static struct {
    char dir[PATH_MAX];
    char text[16384]; /* NUL-separated, each after a letter that says what it is */
    size_t length;
    uint64_t cap;
    bool events, includes, live;
    int rank;
    uint32_t troubles;
    char job[128], within[64], run[64];
} settings;

static bool paused;

/* Stands in `by_fd` for a descriptor that is not traced. */
static struct file ignored;

static inline uint64_t clock_nanos(clockid_t clock) {
    struct timespec time;
    clock_gettime(clock, &time);
    return (uint64_t)time.tv_sec * 1000000000u + (uint64_t)time.tv_nsec;
}

static inline uint64_t now(void) { return clock_nanos(CLOCK_MONOTONIC); }

static inline int raw_open(const char *path, int flags, int mode) {
    return (int)syscall(SYS_openat, AT_FDCWD, path, flags | O_CLOEXEC | O_NOCTTY | O_NONBLOCK, mode);
}

static inline void *raw_map(size_t size, int flags, int fd, uint64_t offset) {
    void *map = (void *)syscall(SYS_mmap, NULL, size, PROT_READ | PROT_WRITE, flags, fd, offset);
    return map == MAP_FAILED ? NULL : map;
}

/* Reads up to `size` bytes of a small file, and returns how many, or -1. */
static inline long raw_read(const char *path, void *into, size_t size) {
    int fd = raw_open(path, O_RDONLY, 0);
    if (fd < 0) return -1;
    long length = syscall(SYS_read, fd, into, size);
    syscall(SYS_close, fd);
    return length;
}

/* Appends to a string, as far as there is room. */
static inline void append(char *text, size_t room, const char *more) {
    size_t length = strlen(text), added = strnlen(more, room - length - 1);
    memcpy(text + length, more, added);
    text[length + added] = 0;
}

static inline void append_number(char *text, size_t room, uint64_t number) {
    char digits[21], *first = digits + 20;
    *first = 0;
    do *--first = (char)('0' + number % 10);
    while (number /= 10);
    append(text, room, first);
}
