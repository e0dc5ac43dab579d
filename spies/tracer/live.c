/* The link to the node's patrol: its wishes, and a second copy of the counters where it can read them. The trace itself
 * may lie on a file system that the patrol may not read, or that hangs. */
#include <sys/file.h>

#include "state.h"

#define LIVE_SIZE (sizeof(struct header) + LIVE_SLOTS * LIVE_SLOT_SIZE)
#define LOOK_EVERY 200000000u

static inline struct counters *live_slot(struct header *live, uint64_t slot) {
    return (struct counters *)((char *)(live + 1) + slot * LIVE_SLOT_SIZE);
}

static void drop_live(struct process *p) {
    unmap_part(p->live, LIVE_SIZE);
    p->live = NULL;
    for (uint32_t number = 0; number < p->file_count; number++) p->files[number].live = NULL;
}

static void create_live(struct process *p) {
    struct header *draft = memcpy(p->scratch, p->header, sizeof *draft);
    draft->wall = clock_nanos(CLOCK_REALTIME);
    name_file(p->live_path, settings.live_dir, draft, ".live");
    int fd = raw_open(p->live_path, O_RDWR | O_CREAT | O_EXCL, 0600);
    if (fd < 0) return;
    /* The mapping holds the lock, so the patrol can tell that the process has ended, however it did. */
    syscall(SYS_flock, fd, LOCK_SH);
    /* A patrol that is not root must read it too. The directory's mode keeps other users from finding it. */
    syscall(SYS_fchmod, fd, 0644);
    if (!(p->live = map_part(fd, 0, LIVE_SIZE))) {
        syscall(SYS_unlinkat, AT_FDCWD, p->live_path, 0);
        return;
    }
    memcpy((char *)p->live + sizeof draft->magic, (char *)draft + sizeof draft->magic, offsetof(struct header, by_call) - sizeof draft->magic);
    p->live->events = 1;
    __atomic_signal_fence(__ATOMIC_SEQ_CST);
    memcpy(p->live->magic, MAGIC, sizeof draft->magic);
}

static void look_at_patrol(struct process *p, uint64_t time) {
    p->next_look = settings.live_dir ? time + LOOK_EVERY : UINT64_MAX;
    if (!settings.live_dir) return;
    p->scratch[0] = 0;
    append(p->scratch, PATH_MAX, settings.live_dir);
    append(p->scratch, PATH_MAX, "/control");
    struct control control;
    if (raw_read(p->scratch, &control, sizeof control) == sizeof control) p->control = control;
    if (p->live && syscall(SYS_faccessat, AT_FDCWD, p->live_path, F_OK) && errno == ENOENT) drop_live(p);
    if (!p->live && time < p->control.read) create_live(p);
}

static inline bool wants_events(const struct process *p, uint64_t time) {
    return time < p->control.events || (settings.events && time >= p->control.counters);
}

/* The few slots go to the files that data moves through, not to those that a program loads as it starts. */
static bool deserves_slot(const struct counters *counters) {
    static const char *const system[] = {"/usr/", "/etc/", "/lib/", "/lib64/", "/opt/"};
    if (!counters->length || counters->length > LIVE_SLOT_SIZE - sizeof *counters) return false;
    for (size_t at = 0; at < COUNT(system); at++)
        if (counters->length > strlen(system[at]) && !memcmp(counters->path, system[at], strlen(system[at]))) return false;
    return true;
}

/* Devices are no storage, and MPI-IO is counted by the calls beneath it, so neither is live. */
static inline void count_live(struct process *p, struct file *file, const struct call *call, int64_t previous) {
    const struct counters *own = file->counters;
    if (own->flags & (DEVICE | MPI_IO)) return;
    enum sort sort = sort_of[call->id];
    if (!file->live && call->result >= 0 && !(own->flags & DIRECTORY) && (sort == OPEN || sort == READ || sort == WRITE)) {
        uint64_t used = p->live->events;
        /* Half of them are kept for files that are written. */
        bool room = used < (sort == WRITE || call->creates ? LIVE_SLOTS : LIVE_SLOTS / 2);
        if (room && deserves_slot(own)) {
            file->live = live_slot(p->live, used);
            file->live->length = own->length;
            memcpy(file->live->path, own->path, own->length);
            STORE(p->live->events, used + 1);
        }
    }
    count(file->live ? file->live : live_slot(p->live, 0), call, previous);
}
