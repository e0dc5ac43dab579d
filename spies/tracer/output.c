/* The trace file. It is written through shared mappings, so what is stored survives SIGKILL, `exec` and `_exit`. */
#include <sys/resource.h>
#include <sys/utsname.h>

#include "state.h"

/* Takes the disk space before it is mapped: a store to a page that has none would kill the program with SIGBUS. */
static bool reserve(int fd, uint64_t offset, uint64_t size) {
    struct rlimit limit;
    if (!getrlimit(RLIMIT_FSIZE, &limit) && offset + size > limit.rlim_cur) {
        errno = EFBIG; /* trying would raise SIGXFSZ */
        return false;
    }
    long result;
    do result = syscall(SYS_fallocate, fd, 0, offset, size);
    while (result && errno == EINTR);
    if (!result) return true;
    if (errno != EOPNOTSUPP && errno != ENOSYS) return false;

    static char zeros[65536];
    while (size) {
        long written = syscall(SYS_pwrite64, fd, zeros, size < sizeof zeros ? size : sizeof zeros, offset);
        if (written < 0 && errno == EINTR) continue;
        if (written <= 0) return false;
        offset += (uint64_t)written;
        size -= (uint64_t)written;
    }
    /* NFS reports a full disk only now. */
    return !syscall(SYS_fdatasync, fd);
}

/* Maps a new part of a file, and closes the descriptor. */
static void *map_part(int fd, uint64_t offset, uint64_t size) {
    if (fd < 0) return NULL;
    uint64_t lead = offset % (uint64_t)getpagesize();
    char *map = reserve(fd, offset, size) ? raw_map(lead + size, MAP_SHARED, fd, offset - lead) : NULL;
    int error = errno;
    syscall(SYS_close, fd);
    errno = error;
    return map ? map + lead : NULL;
}

static void unmap_part(void *part, uint64_t size) {
    uintptr_t lead = (uintptr_t)part % (uintptr_t)getpagesize();
    if (part) syscall(SYS_munmap, (char *)part - lead, lead + size);
}

/* Each block is a quarter of what came before, so little of the last is wasted. */
static uint32_t block_size(uint64_t so_far) {
    uint64_t size = so_far / 4 & ~(uint64_t)4095;
    return size < 8192 ? 8192 : size > 1 << 20 ? 1 << 20 : (uint32_t)size;
}

static struct block *add_block(struct process *p, enum block_kind kind, uint32_t size) {
    struct header *header = p->header;
    if (header->troubles & NO_ROOM) return NULL;
    struct block *block = map_part(raw_open(p->trace_path, O_RDWR, 0), header->size, size);
    if (!block) {
        /* A program that has used up its descriptors may soon close some. */
        if (errno != EMFILE && errno != ENFILE) header->troubles |= NO_ROOM;
        header->error = (uint32_t)errno;
        return NULL;
    }
    block->kind = kind;
    block->size = size;
    STORE(header->size, header->size + size);
    return block;
}

static inline size_t room_in(const struct block *block) { return block ? block->size - sizeof *block - block->used : 0; }

static void name_file(char *path, const char *dir, const struct header *header, const char *ending) {
    path[0] = 0;
    append(path, PATH_MAX, dir);
    append(path, PATH_MAX, "/");
    size_t name = strlen(path);
    append(path, PATH_MAX, header->host);
    for (char *letter = path + name; *letter; letter++)
        if (*letter == '/') *letter = '_';
    append(path, PATH_MAX, ".");
    append_number(path, PATH_MAX, (uint64_t)header->pid);
    append(path, PATH_MAX, ".");
    append_number(path, PATH_MAX, header->wall);
    append(path, PATH_MAX, ending);
}

/* Creates the trace of a process whose first call began at `start`. */
static bool create_trace(struct process *p, uint64_t start) {
    if (p->born) start = p->born;
    struct header *draft = memset(&p->draft, 0, sizeof *draft);
    static struct utsname system;
    if (!uname(&system)) append(draft->host, sizeof draft->host, system.nodename);
    draft->version = VERSION;
    draft->troubles = settings.troubles;
    draft->pid = p->pid;
    draft->parent = getppid();
    draft->rank = settings.rank;
    draft->mono = start;
    draft->wall = clock_nanos(CLOCK_REALTIME) - (now() - start);
    draft->size = sizeof *draft;
    append(draft->job, sizeof draft->job, settings.job);
    append(draft->within, sizeof draft->within, settings.within);
    append(draft->run, sizeof draft->run, settings.run);
    long length = raw_read("/proc/self/cmdline", draft->command, sizeof draft->command - 1);
    for (long at = 0; at < length - 1; at++)
        if (!draft->command[at]) draft->command[at] = ' ';

    name_file(p->trace_path, settings.dir, draft, ".trace");
    /* A file that stays empty tells the report that a process could not be traced. The owner must be able to open it
     * again, whatever the program's umask. */
    int fd = raw_open(p->trace_path, O_RDWR | O_CREAT | O_EXCL, 0666);
    struct stat made;
    if (fd >= 0 && !syscall(SYS_fstat, fd, &made) && (made.st_mode & 0600) != 0600) syscall(SYS_fchmod, fd, 0600);
    struct header *header = map_part(fd, 0, sizeof *header);
    if (!header) return false;
    *header = *draft;
    __atomic_signal_fence(__ATOMIC_SEQ_CST);
    memcpy(header->magic, MAGIC, sizeof header->magic);
    p->header = header;
    return true;
}
