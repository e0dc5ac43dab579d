/* Takes calls from the wrappers, whichever thread, child or signal handler they come from, and accounts for each. */
#include <pthread.h>

#include "state.h"

#ifndef MADV_WIPEONFORK
#define MADV_WIPEONFORK 18
#endif

#define PATIENCE 2000000000u

static enum { UNBORN, STARTING, RUNNING, OFF } stage;

/* A page that a forked child finds empty, even if it was made without the C library's help. */
static struct home {
    struct process *process;
    int pid;
    uint64_t born;
} *home;

PER_THREAD volatile bool inside;  /* a signal handler has interrupted the library */
PER_THREAD bool maybe_borrowed;   /* a vfork child has been seen on this thread's memory */
PER_THREAD struct call put_off[4];
PER_THREAD unsigned put_off_count;

static void watch_stdio(void);

static void forked(void) { *home = (struct home){.pid = getpid(), .born = paused ? 0 : now()}; }

static bool start_up(void) {
    __typeof__(stage) expected = UNBORN;
    if (!__atomic_compare_exchange_n(&stage, &expected, STARTING, false, __ATOMIC_ACQ_REL, __ATOMIC_ACQUIRE))
        return expected == RUNNING;
    int error = errno;
    bool on = read_settings() && (home = raw_map(sizeof *home, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0));
    if (on) {
        syscall(SYS_madvise, home, sizeof *home, MADV_WIPEONFORK);
        forked();
        watch_stdio();
    }
    STORE(stage, on ? RUNNING : OFF);
    errno = error;
    return on;
}

static inline bool running(void) { return __builtin_expect(LOAD(stage) == RUNNING, 1) || start_up(); }

/* A vfork child shares its parent's memory but not its descriptors, so it must leave the tables alone. */
static bool borrowed(void) { return maybe_borrowed = home->pid && home->pid != getpid(); }

static struct process *new_process(void) {
    if (borrowed()) return NULL;
    struct process *p = raw_map(sizeof *p, MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0), *other = NULL;
    if (!p) return NULL;
    syscall(SYS_madvise, p, sizeof *p, MADV_NOHUGEPAGE);
    home->pid = p->pid = getpid();
    p->born = home->born;
    if (!__atomic_compare_exchange_n(&home->process, &other, p, false, __ATOMIC_ACQ_REL, __ATOMIC_ACQUIRE)) {
        syscall(SYS_munmap, p, sizeof *p);
        return other;
    }
    return p;
}

static inline struct process *this_process(void) {
    if (maybe_borrowed && borrowed()) return NULL;
    struct process *p = LOAD(home->process);
    return p ? p : new_process();
}

/* The holder may never come back, if a signal handler jumped out of the library. The program must not hang for that. */
static bool wait_for_lock(struct process *p) {
    uint64_t since = now();
    for (unsigned tries = 0; LOAD(p->lock) || __atomic_exchange_n(&p->lock, 1, __ATOMIC_ACQUIRE); tries++) {
        if (LOAD(p->stuck)) return false;
        if (tries < 200) continue;
        if (now() - since > PATIENCE) STORE(p->stuck, true);
        syscall(SYS_nanosleep, &(struct timespec){.tv_nsec = 20000}, NULL);
    }
    return true;
}

static inline bool lock(struct process *p) { return !__atomic_exchange_n(&p->lock, 1, __ATOMIC_ACQUIRE) || wait_for_lock(p); }

static inline void unlock(struct process *p) {
    STORE(p->stuck, false);
    STORE(p->lock, 0);
}

static void miss(struct process *p) {
    struct header *header = LOAD(p->header);
    __atomic_fetch_add(header ? &header->uncounted : &p->uncounted, 1, __ATOMIC_RELAXED);
}

static inline struct file *file_of(struct process *p, const struct call *call) {
    if (call->file) return call->file;
    if (call->path) return file_at(p, call->fd, call->path, 0, call->start);
    return file_behind(p, call->fd, call->start);
}

/* Leaves the call's file in `call->file`. */
static inline void account(struct process *p, struct call *call) {
    enum sort sort = sort_of[call->id];
    struct file *file = NULL;
    if (sort != MARK && sort < MPI) {
        file = call->file = file_of(p, call);
        if (file == &ignored) return;
        if (!file) return miss(p);
    } else if (!has_trace(p, call->start)) {
        return miss(p);
    }
    struct header *header = p->header;
    if (header->in_call == call->id) header->in_call = 0;
    if (paused && sort != MARK) return;

    if (p->uncounted) __atomic_fetch_add(&header->uncounted, __atomic_exchange_n(&p->uncounted, 0, __ATOMIC_RELAXED), __ATOMIC_RELAXED);
    if (call->end >= p->next_look) look_at_patrol(p, call->end);
    bool events = wants_events(p, call->end);

    if (call->offset == ASK_OFFSET) {
        /* Only the kernel knows: the position is shared with duplicates and other processes, and appending moves it. */
        bool placed = file && !(file->counters->flags & DEVICE);
        int64_t after = placed ? syscall(SYS_lseek, call->fd, 0, SEEK_CUR) : -1, moved = call->result > 0 ? call->result : 0;
        call->offset = after >= moved ? after - moved : NO_OFFSET;
    }
    /* Another thread's call may have begun before the one that made the trace. */
    call->start = call->start > header->mono ? call->start - header->mono : 0;
    call->end = call->end > header->mono ? call->end - header->mono : 0;
    if (call->end > header->last) header->last = call->end;

    if (call->begins) {
        header->in_call_since = call->start;
        STORE(header->in_call, call->id);
    } else {
        header->by_call[call->id].calls++;
        header->by_call[call->id].nanos += call->end - call->start;
        if (call->result > 0 && (sort == READ || sort == WRITE || sort > MPI)) header->by_call[call->id].bytes += (uint64_t)call->result;
        header->eventless += !events;
        if (file) {
            int64_t previous = advance(file, call);
            count(file->counters, call, previous);
            if (p->live) count_live(p, file, call, previous);
        }
        if (p->live) p->live->level = events, p->live->uncounted = header->uncounted;
    }
    if (events) record(p, call, file);
}

static void account_put_off(struct process *p) {
    unsigned done = 0, count = LOAD(put_off_count);
    do
        for (; done < count && done < COUNT(put_off); done++) account(p, &put_off[done]);
    while (!__atomic_compare_exchange_n(&put_off_count, &count, 0, false, __ATOMIC_ACQ_REL, __ATOMIC_ACQUIRE));
}

/* Returns the process, locked, or NULL. `leave` must follow if it is not NULL. */
static inline struct process *enter(void) {
    struct process *p = this_process();
    if (!p || inside) return NULL;
    inside = true;
    if (lock(p)) return p;
    inside = false;
    return NULL;
}

static inline void leave(struct process *p) {
    for (;;) {
        if (put_off_count) account_put_off(p);
        unlock(p);
        inside = false;
        if (!LOAD(put_off_count) || !(p = enter())) return;
    }
}

/* A signal handler's call waits until the one that it interrupted is done. By then its path may be gone. */
static void put_off_call(struct process *p, struct call *call) {
    if (call->fd >= 0 && call->fd < MAX_FDS && !call->path && !call->file) call->file = LOAD(p->by_fd[call->fd]);
    if (call->file == &ignored) return;
    if (call->path || !inside) return miss(p);
    unsigned place = __atomic_fetch_add(&put_off_count, 1, __ATOMIC_ACQ_REL);
    if (place >= COUNT(put_off)) return miss(p);
    put_off[place] = *call;
    if (call->offset == ASK_OFFSET) put_off[place].offset = NO_OFFSET;
}

static void submit(struct call *call) {
    int error = errno;
    struct process *p = enter();
    if (p) {
        account(p, call);
        leave(p);
    } else if ((p = this_process())) {
        put_off_call(p, call);
    }
    errno = error;
}

/* The time at which a call begins, or 0 if it is not traced. */
static inline uint64_t begin(void) { return running() && !paused ? now() : 0; }

static inline uint64_t begin_on(int fd) {
    if (!running() || paused) return 0;
    struct process *p = LOAD(home->process);
    return p && (unsigned)fd < MAX_FDS && LOAD(p->by_fd[fd]) == &ignored ? 0 : now();
}

/* These descriptors no longer stand for what they did. */
static void forget(unsigned first, unsigned last) {
    if (!running() || borrowed()) return;
    struct process *p = LOAD(home->process);
    for (unsigned fd = first; p && fd <= last && fd <= p->highest_fd; fd++)
        if (p->by_fd[fd]) STORE(p->by_fd[fd], NULL);
}

/* Names a descriptor's file before it is closed. Returns NULL if the close is not to be counted. */
static struct file *about_to_close(int fd) {
    if (!begin_on(fd) || borrowed()) return NULL;
    int error = errno;
    struct process *p = enter();
    struct file *file = NULL;
    if (p) {
        /* Programs close whatever they inherited, and that is no reason to begin a trace. */
        file = fd >= 0 && fd < MAX_FDS ? p->by_fd[fd] : file_behind(p, fd, now());
        leave(p);
    }
    errno = error;
    return file == &ignored ? NULL : file;
}

static void set_paused(bool pause) {
    if (!running() || paused == pause) return;
    uint64_t time = now();
    paused = pause;
    /* In place, for `setenv` allocates and may move what other threads read. */
    char *digit = pause_digit();
    if (digit) *digit = pause ? '1' : '0';
    submit(&(struct call){.id = pause ? ID_stop : ID_start, .start = time, .end = time, .fd = NO_FD, .offset = NO_OFFSET});
}

/* Streams are flushed after this, so the trace stays open. */
__attribute__((destructor)) static void at_exit(void) {
    if (LOAD(stage) != RUNNING || !LOAD(home->process) || borrowed()) return;
    int error = errno;
    struct process *p = enter();
    if (p) {
        if (p->header && !paused) p->header->last = now() - p->header->mono;
        if (p->live) {
            look_at_patrol(p, now());
            if (p->live && now() >= p->control.read) syscall(SYS_unlinkat, AT_FDCWD, p->live_path, 0);
        }
        leave(p);
    }
    errno = error;
}
