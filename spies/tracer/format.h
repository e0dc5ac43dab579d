/* What a traced process writes: its trace, and the file that the `io` spy reads. Numbers are in the machine's byte order.
 * Times are nanoseconds of CLOCK_MONOTONIC since the header's `mono`. */
#pragma once
#include <stdint.h>

#define MAGIC "cairn-io"
#define VERSION 1

enum call_id {
#define CALL(name, sort) ID_##name,
#include "calls.def"
#undef CALL
    CALLS
};

enum sort { MARK, OPEN, CLOSE, READ, WRITE, SEEK, SYNC, META, UNLINK, RENAME, MPI, SEND, RECEIVE, COLLECTIVE };

/* Why a trace is not whole. */
enum trouble {
    CAPPED = 1,      /* the events reached the size cap */
    NO_ROOM = 2,     /* the file could not grow; `error` says why */
    MANY_FILES = 4,  /* some files are counted together, as file 0 */
    NO_STDIO = 8,    /* the C library's streams could not be watched */
    UNKNOWN_MPI = 16 /* the MPI library is of neither family */
};

struct header {
    char magic[8];
    uint32_t version, troubles;
    int32_t pid, parent;
    int32_t rank;  /* -1 if none */
    int32_t ranks; /* 0 until MPI_Init returns */
    uint32_t error;
    uint32_t level;      /* in a live file: 1 while the process records events */
    uint64_t wall, mono; /* the two clocks, read together */
    uint64_t last;       /* the end of the last call, or the exit */
    uint64_t size;       /* where the last block ends */
    uint64_t events;
    uint64_t unrecorded; /* calls that were counted, and whose event found no room */
    uint64_t uncounted;  /* calls that were not even counted */
    uint64_t eventless;  /* calls that were made at the level of counters */
    char host[72], job[128];
    char within[64]; /* the scheduler's job, if `job` is a run of `cairn job run` */
    char run[64];    /* what the launcher calls one start of a parallel program */
    char command[592];
    struct {
        uint64_t calls, nanos, bytes;
    } by_call[127];
    uint64_t in_call, in_call_since; /* the number and start of an MPI call that has not returned, or 0 */
    uint64_t spare;
};
_Static_assert(sizeof(struct header) == 4096 && CALLS <= 127, "the header is one page");

/* Blocks follow the header, end to end. `used` is stored last, so a killed process leaves no half entry. */
enum block_kind { FILES = 1, EVENTS = 2 };
struct block {
    uint32_t kind, size; /* `size` includes these 16 bytes */
    uint32_t used, spare;
    unsigned char data[];
};

struct transfers {
    uint64_t calls, bytes, nanos;
    uint64_t followers;  /* calls with an offset that came after another since the file was opened */
    uint64_t sequential; /* followers that began where the other ended */
    uint64_t sizes[10];
};

enum file_flag { DEVICE = 1, DIRECTORY = 2, MPI_IO = 4 };

/* An entry of a FILES block, padded to 8 bytes. Its number is its place among them. File 0 stands for all that have no
 * entry of their own. A failed call counts only in `failures` and in the time of its sort. */
struct counters {
    struct transfers read, write;
    uint64_t opens, seeks, syncs, others, failures;
    uint64_t meta_nanos, sync_nanos;
    uint64_t created; /* the end of the first open that could create the file, or 0 */
    uint32_t flags, length;
    char path[];
};

/* An event is a call's number, a byte of these flags, and LEB128 numbers: the start (zigzag, from the end of the event
 * before), the duration, and then what the flags name, in their order. Each block begins with all of them at 0. */
enum event_flag {
    NEW_FILE = 1,    /* the file's number + 1, or 0 for none; otherwise as before */
    NEW_THREAD = 2,  /* otherwise as before */
    AT_OFFSET = 4,   /* the offset */
    FOLLOWS = 8,     /* no number: the offset is where the last event that had one ended */
    NEW_RESULT = 16, /* zigzag: bytes, a descriptor, or minus the error's number; otherwise as before */
    MESSAGE = 32,    /* the peer's rank + 1 or 0, and the tag; for a collective, its root and its turn among those of all ranks */
    BEGINS = 64      /* no number: the call has only begun, and others may lie inside it */
};

/* A live file is a header and these slots, of which the header's `events` are in use. Slot 0 stands for other files.
 * In place of `by_call` it has the name of the trace directory, if that fits. */
#define LIVE_SLOTS 64
#define LIVE_SLOT_SIZE 640

/* The patrol's wishes, each with the CLOCK_MONOTONIC time at which it lapses. */
struct control {
    uint64_t read, events, counters;
    char boot[40]; /* the kernel's boot id: the times mean nothing on another host, or after a restart */
};
