/* Which file a descriptor or a path stands for. */
#include "state.h"

static struct file *add_file(struct process *p, const char *path, uint32_t flags) {
    size_t length = strlen(path), size = (sizeof(struct counters) + length + 7) & ~(size_t)7;
    if (p->file_count == MAX_FILES) return NULL;
    if (room_in(p->files_block) < size) {
        struct block *block = add_block(p, FILES, block_size(p->file_count * sizeof(struct counters)));
        if (!block) return NULL;
        p->files_block = block;
    }
    struct block *block = p->files_block;
    struct counters *counters = (struct counters *)(block->data + block->used);
    counters->flags = flags;
    counters->length = (uint32_t)length;
    memcpy(counters->path, path, length);
    STORE(block->used, block->used + (uint32_t)size);

    struct file *file = &p->files[p->file_count];
    *file = (struct file){.counters = counters, .ends = {NO_OFFSET, NO_OFFSET}, .number = p->file_count++};
    return file;
}

/* Makes sure that there is a trace, with file 0 in it. */
static bool has_trace(struct process *p, uint64_t start) {
    if (p->file_count) return true;
    if (p->failed) return false;
    if ((p->header || create_trace(p, start)) && add_file(p, "", 0)) return true;
    p->failed = errno != EMFILE && errno != ENFILE;
    return false;
}

/* Returns NULL if the file is traced and the call cannot be counted. */
static struct file *file_named(struct process *p, const char *path, uint32_t flags, uint64_t start) {
    if (*path != '/' || !is_traced(path)) return &ignored;
    if (!has_trace(p, start)) return NULL;
    uint32_t hash = 2166136261u, length = 0;
    for (; path[length]; length++) hash = (hash ^ (unsigned char)path[length]) * 16777619u;
    struct file **first = &p->by_hash[hash % COUNT(p->by_hash)], *file;
    for (file = *first; file; file = file->same_hash) {
        struct counters *known = file->counters;
        if (known->length == length && !((known->flags ^ flags) & MPI_IO) && !memcmp(known->path, path, length)) {
            known->flags |= flags;
            return file;
        }
    }
    if (!(file = add_file(p, path, flags))) {
        p->header->troubles |= MANY_FILES;
        /* The bytes of MPI-IO are counted again beneath it, so they must not join file 0. */
        return flags & MPI_IO ? NULL : &p->files[0];
    }
    file->same_hash = *first;
    return *first = file;
}

/* Puts the kernel's name for a descriptor into `scratch`, and returns its length or -1. */
static long name_descriptor(struct process *p, int fd) {
    char link[48] = "/proc/thread-self/fd/";
    append_number(link, sizeof link, (uint64_t)fd);
    long length = syscall(SYS_readlinkat, AT_FDCWD, link, p->scratch, PATH_MAX - 1);
    if (length >= 0) p->scratch[length] = 0;
    return length;
}

static bool inspect(int fd, mode_t *mode, bool *unlinked) {
#ifdef STATX_TYPE
    /* Asking for no more than this spares a network file system a round trip. */
    struct statx brief;
    if (!syscall(SYS_statx, fd, "", AT_EMPTY_PATH | AT_STATX_DONT_SYNC, STATX_TYPE | STATX_NLINK, &brief))
        return *mode = brief.stx_mode, *unlinked = !brief.stx_nlink, true;
#endif
    struct stat status;
    if (syscall(SYS_fstat, fd, &status)) return false;
    return *mode = status.st_mode, *unlinked = !status.st_nlink, true;
}

static struct file *file_behind(struct process *p, int fd, uint64_t start) {
    if (fd < 0) return &ignored;
    if (fd < MAX_FDS && p->by_fd[fd]) return p->by_fd[fd];
    mode_t mode;
    bool unlinked;
    if (!inspect(fd, &mode, &unlinked)) return &ignored;

    struct file *file = &ignored;
    if (S_ISREG(mode) || S_ISDIR(mode) || S_ISCHR(mode) || S_ISBLK(mode)) {
        static const char deleted[] = " (deleted)";
        long length = name_descriptor(p, fd), stem = length - (long)sizeof deleted + 1;
        if (length < 0) return NULL;
        if (unlinked && stem > 0 && !strcmp(p->scratch + stem, deleted)) p->scratch[stem] = 0;
        file = file_named(p, p->scratch, S_ISDIR(mode) ? DIRECTORY : S_ISREG(mode) ? 0 : DEVICE, start);
    }
    if (fd < MAX_FDS) {
        if ((uint32_t)fd > p->highest_fd) p->highest_fd = (uint32_t)fd;
        STORE(p->by_fd[fd], file);
    }
    return file;
}

/* Resolves `.` and `..` by the text alone: following links would add to the load that is being measured. */
static struct file *file_at(struct process *p, int dir, const char *path, uint32_t flags, uint64_t start) {
    if (strnlen(path, PATH_MAX) == PATH_MAX) return &ignored;
    char *full = p->scratch;
    if (*path == '/')
        *full = 0;
    else if ((dir == AT_FDCWD ? syscall(SYS_getcwd, full, PATH_MAX) : name_descriptor(p, dir)) < 0 || *full != '/')
        return &ignored;
    size_t end = strcmp(full, "/") ? strlen(full) : 0;
    while (*path) {
        size_t length = strcspn(path, "/");
        if (length == 2 && path[0] == '.' && path[1] == '.') {
            while (end && full[--end] != '/') continue;
        } else if (length > 1 || (length == 1 && *path != '.')) {
            full[end++] = '/';
            memcpy(full + end, path, length);
            end += length;
        }
        path += length + (path[length] == '/');
    }
    if (!end) full[end++] = '/';
    full[end] = 0;
    return end < PATH_MAX ? file_named(p, full, flags, start) : &ignored;
}
