/* MPI's messages and collectives. */
#include <stdlib.h>

static int initialised(enum call_id id, mpi_function real, W4) {
    struct call call = mpi_begins(id, NULL);
    int error = INVOKE(real, A4);
    if (mpi_ends(&call, error)) learn_mpi();
    submit(&call);
    struct process *p = error ? NULL : enter();
    if (!p) return error;
    if (p->header && mpi.ready) p->header->rank = mpi.rank, p->header->ranks = mpi.ranks;
    if (p->header && !mpi.ready) p->header->troubles |= UNKNOWN_MPI;
    leave(p);
    return error;
}

WRAP_MPI_IF(Init, 2, running()) { return initialised(ID_MPI_Init, real, A2, 0, 0); }
WRAP_MPI_IF(Init_thread, 4, running()) { return initialised(ID_MPI_Init, real, A4); }

/* It has no argument, and the one here is passed on unread. */
WRAP_MPI(Finalize, 1) {
    struct call call = mpi_begins(ID_MPI_Finalize, NULL);
    mpi.ready = false;
    INVOKE(mpi.Group_free, &mpi.world_group);
    int error = INVOKE(real, A1);
    mpi_ends(&call, error);
    submit(&call);
    return error;
}

/* Messages */

static void sent(struct call *call, word count, word type, word to, word tag, word comm) {
    if ((int)to < 0) return;
    call->message = true;
    call->result = bytes_of((int)count, type);
    call->peer = world_rank(comm, (int)to);
    call->tag = (uint32_t)tag;
}

#define SENDS(name, n, start)                                    \
    WRAP_MPI(name, n) {                                          \
        struct call call = start;                                \
        int error = INVOKE(real, A##n);                          \
        if (mpi_ends(&call, error)) sent(&call, b, c, d, e, f);  \
        submit(&call);                                           \
        return error;                                            \
    }

SENDS(Send, 6, mpi_begins(ID_MPI_Send, NULL))
SENDS(Ssend, 6, mpi_begins(ID_MPI_Ssend, NULL))
SENDS(Bsend, 6, mpi_call(ID_MPI_Bsend))
SENDS(Rsend, 6, mpi_begins(ID_MPI_Rsend, NULL))
SENDS(Isend, 7, mpi_call(ID_MPI_Isend))
SENDS(Issend, 7, mpi_call(ID_MPI_Issend))

static void arrived(struct call *call, struct message message, int peer) {
    if (message.source < 0) return;
    call->message = true;
    call->result = message.bytes;
    call->peer = peer;
    call->tag = (uint32_t)message.tag;
}

/* A message whose arrival has no call of its own. */
static void received(struct message message, int peer) {
    struct call call = mpi_call(ID_received);
    arrived(&call, message, peer);
    if (call.message) submit(&call);
}

#define WITH_STATUS(argument) \
    union status own;         \
    if (status_is_ignored(argument)) argument = (word)&own

WRAP_MPI(Recv, 7) {
    WITH_STATUS(g);
    struct call call = mpi_begins(ID_MPI_Recv, NULL);
    int error = INVOKE(real, A7);
    if (mpi_ends(&call, error)) arrived(&call, message_in(g), world_rank(f, message_in(g).source));
    submit(&call);
    return error;
}

WRAP_MPI(Sendrecv, 12) {
    WITH_STATUS(l);
    struct call call = mpi_begins(ID_MPI_Sendrecv, NULL);
    int error = INVOKE(real, A12);
    if (mpi_ends(&call, error)) sent(&call, b, c, d, e, k);
    submit(&call);
    if (!error) received(message_in(l), world_rank(k, message_in(l).source));
    return error;
}

WRAP_MPI(Probe, 4) {
    struct call call = mpi_begins(ID_MPI_Probe, NULL);
    int error = INVOKE(real, A4);
    mpi_ends(&call, error);
    submit(&call);
    return error;
}

/* Receives that were posted and have not completed. The communicator may be freed before they do, so the sender is
 * worked out at once. */
#define IN_STATUS (-2)
#define PROBES 16
static struct posted {
    word request;
    int peer;
} posted[16384];
static int posted_count;

static struct posted *probe(word request, unsigned step) {
    return &posted[((request * 0x9e3779b97f4a7c15u >> 40) + step) % COUNT(posted)];
}

static void post(word request, int peer) {
    for (unsigned step = 0; step < PROBES; step++) {
        word none = 0;
        if (!__atomic_compare_exchange_n(&probe(request, step)->request, &none, request, false, __ATOMIC_ACQ_REL, __ATOMIC_ACQUIRE)) continue;
        probe(request, step)->peer = peer;
        __atomic_fetch_add(&posted_count, 1, __ATOMIC_RELAXED);
        return;
    }
    mpi_miss();
}

static bool withdraw(word request, int *peer) {
    for (unsigned step = 0; request && step < PROBES; step++) {
        if (LOAD(probe(request, step)->request) != request) continue;
        *peer = probe(request, step)->peer;
        STORE(probe(request, step)->request, 0);
        __atomic_fetch_sub(&posted_count, 1, __ATOMIC_RELAXED);
        return true;
    }
    return false;
}

WRAP_MPI(Irecv, 7) {
    struct call call = mpi_call(ID_MPI_Irecv);
    int error = INVOKE(real, A7), nobody = mpi.family == MPICH ? -1 : -2;
    if (mpi_ends(&call, error) && (int)d != nobody) post(handle_at(g, 0), handle(f) == mpi.world ? IN_STATUS : world_rank(f, (int)d));
    submit(&call);
    return error;
}

WRAP_MPI(Request_free, 1) {
    int peer;
    if (a) withdraw(handle_at(a, 0), &peer);
    return INVOKE(real, A1);
}

/* A call that completes requests overwrites their handles, and may have been told to keep no status. */
struct completion {
    word *requests, statuses;
    void *allocated;
    int count;
    word few_requests[16];
    union status few_statuses[16];
};

static void before_completion(struct completion *done, word count, word requests, word *statuses) {
    done->allocated = NULL;
    done->count = requests && (int)count > 0 && LOAD(posted_count) ? (int)count : 0;
    done->requests = done->few_requests;
    union status *own = done->few_statuses;
    if ((size_t)done->count > COUNT(done->few_requests)) {
        done->requests = done->allocated = malloc((size_t)done->count * (sizeof(word) + sizeof *own));
        if (!done->allocated) done->count = 0;
        own = (union status *)(done->requests + done->count);
    }
    for (int at = 0; at < done->count; at++) done->requests[at] = handle_at(requests, at);
    if (done->count && status_is_ignored(*statuses)) *statuses = (word)own;
    done->statuses = *statuses;
}

/* `places` names the `count` requests that completed; NULL stands for the first `count`. */
static void after_completion(struct completion *done, int error, word requests, int count, const int *places) {
    int peer;
    for (int at = 0; done->count && at < count; at++) {
        int place = places ? places[at] : at, cancelled = 0;
        if (place < 0 || place >= done->count || !withdraw(done->requests[place], &peer)) continue;
        INVOKE(mpi.Test_cancelled, status_at(done->statuses, at), &cancelled);
        struct message message = message_in(status_at(done->statuses, at));
        if (!cancelled) received(message, peer == IN_STATUS ? message.source : peer);
    }
    for (int at = 0; error && at < done->count; at++)
        if (handle_at(requests, at) != done->requests[at]) withdraw(done->requests[at], &peer);
    free(done->allocated);
}

#define INT(address) (*(const int *)(address))

#define WAITS(name, n, count, requests, statuses, completed, places)                      \
    WRAP_MPI(name, n) {                                                                   \
        struct completion done;                                                           \
        before_completion(&done, count, requests, &statuses);                             \
        struct call call = mpi_begins(ID_MPI_##name, NULL);                               \
        int error = INVOKE(real, A##n);                                                   \
        mpi_ends(&call, error);                                                           \
        submit(&call);                                                                    \
        after_completion(&done, error, requests, error ? 0 : completed, (int *)(places)); \
        return error;                                                                     \
    }

/* Programs poll with these, so only the messages that they complete are traced. */
#define TESTS(name, n, count, requests, statuses, completed, places)                      \
    WRAP_MPI(name, n) {                                                                   \
        struct completion done;                                                           \
        before_completion(&done, count, requests, &statuses);                             \
        int error = INVOKE(real, A##n);                                                   \
        after_completion(&done, error, requests, error ? 0 : completed, (int *)(places)); \
        return error;                                                                     \
    }

WAITS(Wait, 2, 1, a, b, 1, 0)
WAITS(Waitall, 3, a, b, c, (int)a, 0)
WAITS(Waitany, 4, a, b, d, 1, c)
WAITS(Waitsome, 5, a, b, e, INT(c), d)
TESTS(Test, 3, 1, a, c, !!INT(b), 0)
TESTS(Testall, 4, a, b, d, INT(c) ? (int)a : 0, 0)
TESTS(Testany, 5, a, b, e, !!INT(d), c)
TESTS(Testsome, 5, a, b, e, INT(c), d)

/* Collectives. Their bytes are those that the rank puts in. */

struct members {
    int rank, size; /* the size is 0 for an intercommunicator, whose arguments mean other things */
};

static struct members members_of(word comm) {
    struct members members = {mpi.rank, mpi.ranks};
    if (handle(comm) == mpi.world) return members;
    if (is_inter(comm)) return (struct members){-1, 0};
    INVOKE(mpi.Comm_rank, comm, &members.rank);
    INVOKE(mpi.Comm_size, comm, &members.size);
    return members;
}

static int64_t sum_of(word counts, int size) {
    int64_t sum = 0;
    for (int at = 0; at < size; at++) sum += ((const int *)counts)[at];
    return sum;
}

/* Every rank meets the collectives of all ranks in the same order, so their turn matches them up without a common clock. */
static uint64_t turns;

#define COLLECTS(name, n, comm, root, bytes)                                                \
    WRAP_MPI(name, n) {                                                                     \
        struct call call = mpi_begins(ID_MPI_##name, NULL);                                 \
        int error = INVOKE(real, A##n);                                                     \
        if (mpi_ends(&call, error)) {                                                       \
            struct members members = members_of(comm);                                      \
            call.message = true;                                                            \
            if (members.size) call.result = bytes, call.peer = world_rank(comm, (int)root); \
            if (members.size == mpi.ranks) call.tag = __atomic_add_fetch(&turns, 1, __ATOMIC_RELAXED); \
        }                                                                                   \
        submit(&call);                                                                      \
        return error;                                                                       \
    }

#define AT_ROOT(root, bytes) (members.rank == (int)root ? bytes : 0)
#define MINE(counts) ((const int *)counts)[members.rank]

COLLECTS(Barrier, 1, a, -1, 0)
COLLECTS(Bcast, 5, e, d, AT_ROOT(d, bytes_of((int)b, c)))
COLLECTS(Reduce, 7, g, f, bytes_of((int)c, d))
COLLECTS(Allreduce, 6, f, -1, bytes_of((int)c, d))
COLLECTS(Scan, 6, f, -1, bytes_of((int)c, d))
COLLECTS(Reduce_scatter, 6, f, -1, bytes_of(sum_of(c, members.size), d))
COLLECTS(Gather, 8, h, g, is_in_place(a) ? bytes_of((int)e, f) : bytes_of((int)b, c))
COLLECTS(Gatherv, 9, i, h, is_in_place(a) ? bytes_of(MINE(e), g) : bytes_of((int)b, c))
COLLECTS(Scatter, 8, h, g, AT_ROOT(g, members.size * bytes_of((int)b, c)))
COLLECTS(Scatterv, 9, i, h, AT_ROOT(h, bytes_of(sum_of(b, members.size), d)))
COLLECTS(Allgather, 7, g, -1, is_in_place(a) ? bytes_of((int)e, f) : bytes_of((int)b, c))
COLLECTS(Allgatherv, 8, h, -1, is_in_place(a) ? bytes_of(MINE(e), g) : bytes_of((int)b, c))
COLLECTS(Alltoall, 7, g, -1, members.size * (is_in_place(a) ? bytes_of((int)e, f) : bytes_of((int)b, c)))
COLLECTS(Alltoallv, 9, i, -1, is_in_place(a) ? bytes_of(sum_of(f, members.size), h) : bytes_of(sum_of(b, members.size), d))
