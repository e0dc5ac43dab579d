/* The link to the node's patrol: its wishes, and a second copy of the counters where it can read them. The trace itself
 * may lie on a file system that the patrol may not read, or that hangs. */
#include <sys/file.h>
#include <sys/statfs.h>

#include "state.h"

#define LIVE_SIZE (sizeof(struct header) + LIVE_SLOTS * LIVE_SLOT_SIZE)
#define LOOK_EVERY 200000000u
#define SEARCH_EVERY 1000000000u
/* The directory is most often in /run, which the node itself needs. */
#define KEPT_FREE (64u << 20)
/* In a setting, this stands for the host's short name. */
#define THIS_HOST "\1"

static inline struct counters *live_slot(struct header *live, uint64_t slot) {
    return (struct counters *)((char *)(live + 1) + slot * LIVE_SLOT_SIZE);
}

/* Devices are no storage, and MPI-IO is counted by the calls beneath it. */
static inline bool is_live(const struct file *file) { return !(file->counters->flags & (DEVICE | MPI_IO)); }

static bool is_system_file(const struct counters *counters) {
    static const char *const system[] = {"/usr/", "/etc/", "/lib/", "/lib64/", "/opt/"};
    for (size_t at = 0; at < COUNT(system); at++)
        if (counters->length > strlen(system[at]) && !memcmp(counters->path, system[at], strlen(system[at]))) return true;
    return false;
}

/* The few slots go to the files that data moves through, not to those that a program loads as it starts. Half of them
 * are kept for files that are written. */
static void offer_slot(struct header *live, struct file *file, bool is_written) {
    const struct counters *own = file->counters;
    uint64_t used = live->events;
    if (own->flags & DIRECTORY || !own->length || own->length > LIVE_SLOT_SIZE - sizeof *own) return;
    if (is_written ? used >= LIVE_SLOTS : used >= LIVE_SLOTS / 2 || is_system_file(own)) return;
    file->live = live_slot(live, used);
    file->live->length = own->length;
    memcpy(file->live->path, own->path, own->length);
    STORE(live->events, used + 1);
}

static inline void count_live(struct process *p, struct file *file, const struct call *call, int64_t previous) {
    if (!is_live(file)) return;
    enum sort sort = sort_of[call->id];
    if (!file->live && call->result >= 0 && (sort == OPEN || sort == READ || sort == WRITE))
        offer_slot(p->live, file, sort == WRITE || call->creates);
    count(file->live ? file->live : live_slot(p->live, 0), call, previous);
}

/* What was counted before the patrol asked is part of the totals. */
static void catch_up(struct process *p) {
    for (uint32_t number = 0; number < p->file_count; number++) {
        struct file *file = &p->files[number];
        const struct counters *own = file->counters;
        if (!is_live(file)) continue;
        if (own->opens || own->read.calls || own->write.calls) offer_slot(p->live, file, own->write.calls || own->created);
        char *into = (char *)(file->live ? file->live : live_slot(p->live, 0));
        for (size_t at = 0; at < offsetof(struct counters, created); at += sizeof(uint64_t))
            *(uint64_t *)(into + at) += *(const uint64_t *)((const char *)own + at);
    }
}

static void drop_live(struct process *p) {
    unmap_part(p->live, LIVE_SIZE);
    p->live = NULL;
    for (uint32_t number = 0; number < p->file_count; number++) p->files[number].live = NULL;
}

static char *name_patrol(struct process *p, const char *setting) {
    size_t before = strcspn(setting, THIS_HOST);
    p->scratch[0] = 0;
    append(p->scratch, before < PATH_MAX ? before + 1 : PATH_MAX, setting);
    if (setting[before]) {
        append(p->scratch, PATH_MAX, p->header->host);
        if (before < PATH_MAX) p->scratch[before + strcspn(p->scratch + before, ".")] = 0;
        append(p->scratch, PATH_MAX, setting + before + 1);
    }
    return p->scratch;
}

static void create_live(struct process *p) {
    struct statfs disk;
    if (syscall(SYS_statfs, name_patrol(p, p->patrol), &disk)) return;
    if (disk.f_blocks && disk.f_bavail * (uint64_t)disk.f_bsize < KEPT_FREE && disk.f_bavail < disk.f_blocks / 2) return;
    name_file(p->live_path, p->scratch, p->header, ".live");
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
    /* The file would stay locked for as long as a child maps it. */
    syscall(SYS_madvise, p->live, LIVE_SIZE, MADV_DONTFORK);
    size_t magic = sizeof p->live->magic;
    memcpy((char *)p->live + magic, (char *)p->header + magic, offsetof(struct header, by_call) - magic);
    if (strlen(settings.dir) < sizeof p->live->by_call) strcpy((char *)p->live->by_call, settings.dir);
    p->live->events = 1;
    catch_up(p);
    __atomic_thread_fence(__ATOMIC_SEQ_CST);
    memcpy(p->live->magic, MAGIC, magic);
}

/* Returns whether a patrol of this host reads the directory that a setting names. */
static bool ask_patrol(struct process *p, const char *setting, uint64_t time) {
    struct control control;
    append(name_patrol(p, setting), PATH_MAX, "/control");
    if (raw_read(p->scratch, &control, sizeof control) != sizeof control || time >= control.read) return false;
    if (!p->boot[0]) raw_read("/proc/sys/kernel/random/boot_id", p->boot, 36);
    if (memcmp(control.boot, p->boot, sizeof p->boot)) return false;
    p->control = control;
    p->patrol = setting;
    return true;
}

static void look_at_patrol(struct process *p, uint64_t time) {
    bool found = p->patrol && ask_patrol(p, p->patrol, time);
    if (p->live && syscall(SYS_faccessat, AT_FDCWD, p->live_path, F_OK) && errno == ENOENT) drop_live(p);
    EACH_SETTING(entry) {
        if (!found && !p->live && *entry == 'L') found = ask_patrol(p, entry + 1, time);
    }
    if (found && !p->live) create_live(p);
    p->next_look = settings.live ? time + (found ? LOOK_EVERY : SEARCH_EVERY) : UINT64_MAX;
}

static inline bool wants_events(const struct process *p, uint64_t time) {
    return time < p->control.events || (settings.events && time >= p->control.counters);
}
