/* What the MPI wrappers need to know of an MPI library, without its header.
 *
 * Every argument of an MPI function is an integer or a pointer, and on a 64-bit machine each takes one register or one stack
 * slot. So a wrapper passes them on as words, whether a handle is an `int` (MPICH and its kin) or a pointer (Open MPI).
 * Only the few things below differ, and each family keeps them fixed as part of its binary interface. */
#include <dlfcn.h>
#include <link.h>

#include "wrap.h"

typedef uintptr_t word;
typedef int (*mpi_function)(word, word, word, word, word, word, word, word, word, word, word, word);

/* Calls an MPI function with up to 12 arguments. The callee does not look at the spare ones. */
#define PADDED(function, a, b, c, d, e, f, g, h, i, j, k, l, ...) \
    (function)((word)(a), (word)(b), (word)(c), (word)(d), (word)(e), (word)(f), (word)(g), (word)(h), (word)(i), (word)(j), (word)(k), (word)(l))
#define INVOKE(function, ...) PADDED(function, __VA_ARGS__, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0)

#define HELPERS(X) \
    X(Comm_rank) X(Comm_size) X(Comm_test_inter) X(Comm_group) X(Comm_remote_group) X(Group_translate_ranks) X(Group_free) \
    X(Type_size_x) X(Test_cancelled) X(File_get_position) X(File_get_byte_offset) X(Get_library_version)

static struct {
    enum { UNKNOWN, OPEN_MPI, MPICH } family;
    bool ready; /* between MPI_Init and MPI_Finalize, with a known family */
    word world, world_group;
    int rank, ranks;
#define X(name) mpi_function name;
    HELPERS(X)
#undef X
} mpi;

struct libraries {
    const char *names[16];
    unsigned count;
};

static int note_mpi_library(struct dl_phdr_info *object, size_t size, void *into) {
    (void)size;
    struct libraries *found = into;
    const char *slash = strrchr(object->dlpi_name, '/');
    if (slash && !strncmp(slash, "/libmpi", 7) && found->count < COUNT(found->names)) found->names[found->count++] = object->dlpi_name;
    return 0;
}

/* Looks in a library that is already loaded, and in those that it depends on. */
static void *symbol_in(const char *path, const char *name) {
    void *library = dlopen(path, RTLD_LAZY | RTLD_NOLOAD);
    if (!library) return NULL;
    void *symbol = dlsym(library, name);
    dlclose(library);
    return symbol;
}

/* Python loads the MPI library privately, where RTLD_NEXT does not reach. */
static void *mpi_symbol(void *scope, const char *name) {
    int error = errno;
    void *symbol = dlsym(scope, name);
    struct libraries found = {.count = 0};
    if (!symbol) dl_iterate_phdr(note_mpi_library, &found);
    for (unsigned at = 0; !symbol && at < found.count; at++) symbol = symbol_in(found.names[at], name);
    dlerror();
    errno = error;
    return symbol;
}

/* Stubs that stand in for MPI may lie in a library of any name, but the caller depends on it. */
static void *symbol_for(void *caller, const char *name) {
    Dl_info object, own, found;
    void *symbol = dladdr(caller, &object) ? symbol_in(object.dli_fname, name) : NULL;
    return symbol && dladdr(&mpi, &own) && dladdr(symbol, &found) && own.dli_fbase != found.dli_fbase ? symbol : NULL;
}

static int no_mpi(void) { return 16; /* an error in both families */ }

static mpi_function next_mpi(struct next *next, void *caller) {
    if (!next->function) next->function = mpi_symbol(RTLD_NEXT, next->name);
    if (!next->function) next->function = symbol_for(caller, next->name);
    return (mpi_function)(next->function ? next->function : (void *)no_mpi);
}

static inline word handle(word argument) { return mpi.family == MPICH ? (uint32_t)argument : argument; }

static inline word handle_at(word array, int place) {
    return mpi.family == MPICH ? ((const uint32_t *)array)[place] : ((const word *)array)[place];
}

static void learn_mpi(void) {
    bool whole = true;
#define X(name) whole &= !!(mpi.name = (mpi_function)mpi_symbol(RTLD_NEXT, "PMPI_" #name));
    HELPERS(X)
#undef X
    /* The standard binary interface of MPI 5 is a third, whoever implements it. */
    struct libraries loaded = {.count = 0};
    dl_iterate_phdr(note_mpi_library, &loaded);
    for (unsigned at = 0; at < loaded.count; at++) whole &= !strstr(loaded.names[at], "/libmpi_abi");
    if (!whole) return;
    static char version[8192 + 1];
    int length;
    INVOKE(mpi.Get_library_version, version, &length);
    /* The program may hold its own copy of this variable, and then that is the one in use. */
    if ((mpi.world = (word)mpi_symbol(RTLD_DEFAULT, "ompi_mpi_comm_world"))) {
        mpi.family = OPEN_MPI;
    } else if (strstr(version, "MPICH") || strstr(version, "MVAPICH") || strstr(version, "Intel(R) MPI")) {
        mpi.family = MPICH;
        mpi.world = 0x44000000;
    } else {
        return;
    }
    INVOKE(mpi.Comm_rank, mpi.world, &mpi.rank);
    INVOKE(mpi.Comm_size, mpi.world, &mpi.ranks);
    INVOKE(mpi.Comm_group, mpi.world, &mpi.world_group);
    mpi.ready = true;
}

union status {
    struct {
        int source, tag, error, cancelled;
        size_t bytes;
    } open_mpi;
    struct {
        uint32_t bytes_low, bytes_high_and_cancelled;
        int source, tag, error;
    } mpich;
};

static inline bool status_is_ignored(word status) { return status == (mpi.family == MPICH); }

static inline word status_at(word array, int place) {
    return array + (word)place * (mpi.family == MPICH ? sizeof ((union status *)0)->mpich : sizeof(union status));
}

struct message {
    int source, tag;
    int64_t bytes;
};

static struct message message_in(word address) {
    union status status;
    memcpy(&status, (void *)address, status_at(0, 1));
    if (mpi.family == OPEN_MPI) return (struct message){status.open_mpi.source, status.open_mpi.tag, (int64_t)status.open_mpi.bytes};
    int64_t bytes = status.mpich.bytes_low | (int64_t)(status.mpich.bytes_high_and_cancelled >> 1) << 32;
    return (struct message){status.mpich.source, status.mpich.tag, bytes};
}

static inline bool is_in_place(word buffer) { return buffer == (mpi.family == MPICH ? (word)-1 : 1); }

/* Ask this only of arguments that a call has accepted: MPI ends the program on a bad one. */
static int64_t bytes_of(int64_t count, word type) {
    int64_t size = 0;
    if (count > 0) INVOKE(mpi.Type_size_x, type, &size);
    return size > 0 ? count * size : 0;
}

static bool is_inter(word comm) {
    int inter = 0;
    if (handle(comm) != mpi.world) INVOKE(mpi.Comm_test_inter, comm, &inter);
    return inter;
}

/* A rank as MPI_COMM_WORLD numbers it, or -1 for MPI_PROC_NULL and the like. */
static int world_rank(word comm, int rank) {
    if (rank < 0 || handle(comm) == mpi.world) return rank < 0 ? -1 : rank;
    word group = 0;
    int translated = -1;
    INVOKE(is_inter(comm) ? mpi.Comm_remote_group : mpi.Comm_group, comm, &group);
    INVOKE(mpi.Group_translate_ranks, group, 1, &rank, mpi.world_group, &translated);
    INVOKE(mpi.Group_free, &group);
    return translated < 0 ? -1 : translated;
}

/* Set during a wrapped call: what the MPI library calls of itself is not the program's. */
PER_THREAD bool in_mpi;

#define W1 word a
#define W2 W1, word b
#define W3 W2, word c
#define W4 W3, word d
#define W5 W4, word e
#define W6 W5, word f
#define W7 W6, word g
#define W8 W7, word h
#define W9 W8, word i
#define W12 W9, word j, word k, word l
#define A1 a
#define A2 A1, b
#define A3 A2, c
#define A4 A3, d
#define A5 A4, e
#define A6 A5, f
#define A7 A6, g
#define A8 A7, h
#define A9 A8, i
#define A12 A9, j, k, l

/* Each name goes on to the same name, so another profiling tool keeps working. Fortran bindings call the PMPI_ one. */
#define MPI_ENTRY(symbol, name, n, wanted)                             \
    EXPORTED int symbol(W##n) {                                        \
        static struct next next = {#symbol, NULL};                     \
        mpi_function real = next_mpi(&next, __builtin_return_address(0)); \
        if (in_mpi || !(wanted)) return INVOKE(real, A##n);            \
        in_mpi = true;                                                 \
        int error = trace_##name(real, A##n);                          \
        in_mpi = false;                                                \
        return error;                                                  \
    }

/* Begins the definition of a wrapper with `n` arguments, named a, b, c and so on. */
#define WRAP_MPI_IF(name, n, wanted)              \
    static int trace_##name(mpi_function real, W##n); \
    MPI_ENTRY(MPI_##name, name, n, wanted)        \
    MPI_ENTRY(PMPI_##name, name, n, wanted)       \
    static int trace_##name(mpi_function real, W##n)
#define WRAP_MPI(name, n) WRAP_MPI_IF(name, n, mpi.ready)

/* For a call that one of the wrappers' tables has no room for. */
static void mpi_miss(void) {
    struct process *p = this_process();
    if (p) miss(p);
}

static struct call mpi_call(enum call_id id) {
    uint64_t start = now();
    return (struct call){.id = id, .start = start, .end = start, .fd = NO_FD, .offset = NO_OFFSET, .peer = -1};
}

/* For a call that may block or do I/O. The mark also shows where a killed program was waiting. */
static struct call mpi_begins(enum call_id id, struct file *file) {
    struct call mark = mpi_call(id);
    mark.file = file;
    struct call call = mark;
    mark.begins = true;
    submit(&mark);
    return call;
}

/* Returns whether the call succeeded. */
static bool mpi_ends(struct call *call, int error) {
    call->end = now();
    call->result = error < 0 ? error : -(int64_t)error;
    return !error;
}
