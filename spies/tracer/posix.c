/* The POSIX calls. */
#include <dirent.h>
#include <stdarg.h>
#include <sys/uio.h>

#include "wrap.h"

static inline struct call ended(enum call_id id, uint64_t start, long result) {
    return (struct call){.id = id, .start = start, .end = now(), .result = result < 0 ? -errno : result, .fd = NO_FD, .offset = NO_OFFSET};
}

static inline void on_descriptor(enum call_id id, uint64_t start, long result, int fd, int64_t offset) {
    if (!start) return;
    struct call call = ended(id, start, result);
    call.fd = fd;
    call.offset = offset;
    submit(&call);
}

static void on_path(enum call_id id, uint64_t start, long result, int dir, const char *path) {
    /* The kernel has looked at the path only if it says so. */
    if (!start || (result < 0 && (errno == EFAULT || errno == EINVAL || errno == ENOSYS))) return;
    struct call call = ended(id, start, result);
    call.fd = dir;
    if (path && *path) call.path = path;
    if (!borrowed()) submit(&call);
}

static void opened(enum call_id id, uint64_t start, int fd, int dir, const char *path, bool creates) {
    if (fd < 0) return on_path(id, start, fd, dir, path);
    struct call call = ended(id, start, fd);
    forget((unsigned)fd, (unsigned)fd);
    call.fd = fd;
    call.creates = creates;
    if (start) submit(&call);
}

static void closed(enum call_id id, uint64_t start, int result, int fd, struct file *file) {
    struct call call = ended(id, start, result);
    if (fd >= 0) forget((unsigned)fd, (unsigned)fd);
    call.file = file;
    if (file) submit(&call);
}

/* Opening */

static inline bool takes_mode(int flags) { return flags & O_CREAT || (flags & O_TMPFILE) == O_TMPFILE; }

#define OPENS(name, id, parameters, arguments, dir, creates) \
    WRAP(int, name, parameters) {                            \
        uint64_t start = begin();                            \
        int fd = REAL(name) arguments;                       \
        opened(ID_##id, start, fd, dir, path, creates);      \
        return fd;                                           \
    }

#define OPENS_WITH_MODE(name, id, parameters, arguments, dir)         \
    WRAP(int, name, parameters) {                                     \
        va_list rest;                                                 \
        va_start(rest, flags);                                        \
        mode_t mode = takes_mode(flags) ? va_arg(rest, mode_t) : 0;   \
        va_end(rest);                                                 \
        uint64_t start = begin();                                     \
        int fd = REAL(name) arguments;                                \
        opened(ID_##id, start, fd, dir, path, takes_mode(flags));     \
        return fd;                                                    \
    }

/* Most calls have a second name for large files. */
#define BOTH(define, name, ...) define(name, __VA_ARGS__) define(name##64, __VA_ARGS__)

BOTH(OPENS_WITH_MODE, open, open, (const char *path, int flags, ...), (path, flags, mode), AT_FDCWD)
BOTH(OPENS_WITH_MODE, openat, openat, (int dir, const char *path, int flags, ...), (dir, path, flags, mode), dir)
OPENS(__open_2, open, (const char *path, int flags), (path, flags), AT_FDCWD, false)
OPENS(__open64_2, open, (const char *path, int flags), (path, flags), AT_FDCWD, false)
OPENS(__openat_2, openat, (int dir, const char *path, int flags), (dir, path, flags), dir, false)
OPENS(__openat64_2, openat, (int dir, const char *path, int flags), (dir, path, flags), dir, false)
BOTH(OPENS, creat, creat, (const char *path, mode_t mode), (path, mode), AT_FDCWD, true)
BOTH(OPENS, mkstemp, mkstemp, (char *path), (path), AT_FDCWD, true)
BOTH(OPENS, mkostemp, mkstemp, (char *path, int flags), (path, flags), AT_FDCWD, true)
BOTH(OPENS, mkstemps, mkstemp, (char *path, int suffix), (path, suffix), AT_FDCWD, true)
BOTH(OPENS, mkostemps, mkstemp, (char *path, int suffix, int flags), (path, suffix, flags), AT_FDCWD, true)

WRAP(DIR *, opendir, (const char *path)) {
    uint64_t start = begin();
    DIR *dir = REAL(opendir)(path);
    opened(ID_opendir, start, dir ? dirfd(dir) : -1, AT_FDCWD, path, false);
    return dir;
}

/* Closing. A new descriptor's file is looked up when it is first used. */

#define CLOSE_AS(id, descriptor, close)                 \
    int closing = descriptor;                           \
    struct file *file = about_to_close(closing);        \
    uint64_t start = file ? now() : 0;                  \
    int result = close;                                 \
    closed(ID_##id, start, result, closing, file);      \
    return result

WRAP(int, close, (int fd)) { CLOSE_AS(close, fd, REAL(close)(fd)); }
WRAP(int, closedir, (DIR *dir)) { CLOSE_AS(closedir, dir ? dirfd(dir) : NO_FD, REAL(closedir)(dir)); }

#define REPLACES(name, parameters, arguments, first, last)          \
    WRAP(int, name, parameters) {                                   \
        int result = REAL(name) arguments;                          \
        if (result >= 0) forget((unsigned)first, (unsigned)last);   \
        return result;                                              \
    }

/* A program may have closed a new descriptor's last file by a system call of its own. */
REPLACES(dup, (int from), (from), result, result)
REPLACES(socket, (int family, int type, int protocol), (family, type, protocol), result, result)
REPLACES(dup2, (int from, int to), (from, to), to, to)
REPLACES(dup3, (int from, int to, int flags), (from, to, flags), to, to)
#if SINCE_GLIBC(34)
REPLACES(close_range, (unsigned first, unsigned last, int flags), (first, last, flags), first, last)
WRAP(void, closefrom, (int first)) {
    REAL(closefrom)(first);
    forget(first < 0 ? 0 : (unsigned)first, UINT_MAX);
}
#endif

static int piped(int result, const int *ends) {
    for (int end = 0; !result && end < 2; end++) forget((unsigned)ends[end], (unsigned)ends[end]);
    return result;
}

WRAP(int, pipe, (int *ends)) { return piped(REAL(pipe)(ends), ends); }
WRAP(int, pipe2, (int *ends, int flags)) { return piped(REAL(pipe2)(ends, flags), ends); }

/* Data */

#define ON_FD(name, id, type, parameters, arguments, offset) \
    WRAP(type, name, parameters) {                           \
        uint64_t start = begin_on(fd);                       \
        type result = REAL(name) arguments;                  \
        on_descriptor(ID_##id, start, result, fd, offset);   \
        return result;                                       \
    }

#define AT (at < 0 ? NO_OFFSET : at)
#define AT_OR_HERE (at == -1 ? ASK_OFFSET : AT)

ON_FD(read, read, ssize_t, (int fd, void *data, size_t size), (fd, data, size), ASK_OFFSET)
ON_FD(__read_chk, read, ssize_t, (int fd, void *data, size_t size, size_t room), (fd, data, size, room), ASK_OFFSET)
ON_FD(write, write, ssize_t, (int fd, const void *data, size_t size), (fd, data, size), ASK_OFFSET)
BOTH(ON_FD, pread, pread, ssize_t, (int fd, void *data, size_t size, off_t at), (fd, data, size, at), AT)
ON_FD(__pread_chk, pread, ssize_t, (int fd, void *data, size_t size, off_t at, size_t room), (fd, data, size, at, room), AT)
ON_FD(__pread64_chk, pread, ssize_t, (int fd, void *data, size_t size, off_t at, size_t room), (fd, data, size, at, room), AT)
BOTH(ON_FD, pwrite, pwrite, ssize_t, (int fd, const void *data, size_t size, off_t at), (fd, data, size, at), AT)

#define PARTS int fd, const struct iovec *parts, int count
ON_FD(readv, readv, ssize_t, (PARTS), (fd, parts, count), ASK_OFFSET)
ON_FD(writev, writev, ssize_t, (PARTS), (fd, parts, count), ASK_OFFSET)
BOTH(ON_FD, preadv, preadv, ssize_t, (PARTS, off_t at), (fd, parts, count, at), AT)
BOTH(ON_FD, pwritev, pwritev, ssize_t, (PARTS, off_t at), (fd, parts, count, at), AT)
#if SINCE_GLIBC(26)
ON_FD(preadv2, preadv, ssize_t, (PARTS, off_t at, int flags), (fd, parts, count, at, flags), AT_OR_HERE)
ON_FD(preadv64v2, preadv, ssize_t, (PARTS, off_t at, int flags), (fd, parts, count, at, flags), AT_OR_HERE)
ON_FD(pwritev2, pwritev, ssize_t, (PARTS, off_t at, int flags), (fd, parts, count, at, flags), AT_OR_HERE)
ON_FD(pwritev64v2, pwritev, ssize_t, (PARTS, off_t at, int flags), (fd, parts, count, at, flags), AT_OR_HERE)
#endif

/* A copy inside the kernel is a read and a write, with half of the time each. */
static void copied(uint64_t start, ssize_t result, int from, const off_t *from_at, int to, const off_t *to_at) {
    if (!start) return;
    struct call read = ended(ID_copy_from, start, result), write = read;
    read.end = write.start = start + (read.end - start) / 2;
    write.id = ID_copy_to;
    read.fd = from;
    write.fd = to;
    if (result >= 0) {
        read.offset = from_at ? *from_at - result : ASK_OFFSET;
        write.offset = to_at ? *to_at - result : ASK_OFFSET;
    }
    submit(&read);
    submit(&write);
}

#define COPIES(name, parameters, arguments, to_at)        \
    WRAP(ssize_t, name, parameters) {                     \
        uint64_t start = begin();                         \
        ssize_t result = REAL(name) arguments;            \
        copied(start, result, from, from_at, to, to_at);  \
        return result;                                    \
    }

#define RANGES (int from, off_t *from_at, int to, off_t *to_at, size_t size, unsigned flags)
#if SINCE_GLIBC(27)
COPIES(copy_file_range, RANGES, (from, from_at, to, to_at, size, flags), to_at)
#endif
COPIES(splice, RANGES, (from, from_at, to, to_at, size, flags), to_at)
BOTH(COPIES, sendfile, (int to, int from, off_t *from_at, size_t size), (to, from, from_at, size), NULL)

/* The rest, on a descriptor */

BOTH(ON_FD, lseek, lseek, off_t, (int fd, off_t at, int whence), (fd, at, whence), NO_OFFSET)
ON_FD(fsync, fsync, int, (int fd), (fd), NO_OFFSET)
ON_FD(fdatasync, fdatasync, int, (int fd), (fd), NO_OFFSET)
ON_FD(syncfs, syncfs, int, (int fd), (fd), NO_OFFSET)
ON_FD(sync_file_range, sync_file_range, int, (int fd, off_t at, off_t size, unsigned flags), (fd, at, size, flags), AT)
BOTH(ON_FD, ftruncate, truncate, int, (int fd, off_t size), (fd, size), NO_OFFSET)
BOTH(ON_FD, fallocate, fallocate, int, (int fd, int mode, off_t at, off_t size), (fd, mode, at, size), AT)
ON_FD(fchmod, chmod, int, (int fd, mode_t mode), (fd, mode), NO_OFFSET)
ON_FD(flock, flock, int, (int fd, int operation), (fd, operation), NO_OFFSET)

/* This one returns its error, and leaves errno alone. */
#define ALLOCATES(name, id)                                    \
    WRAP(int, name, (int fd, off_t at, off_t size)) {          \
        uint64_t start = begin_on(fd);                         \
        int error = REAL(name)(fd, at, size);                  \
        struct call call = ended(ID_##id, start, 0);           \
        call.fd = fd, call.offset = AT, call.result = -error;  \
        if (start) submit(&call);                              \
        return error;                                          \
    }

BOTH(ALLOCATES, posix_fallocate, fallocate)

/* The rest, on a path */

#define ON_PATH(name, id, parameters, arguments, dir) \
    WRAP(int, name, parameters) {                     \
        uint64_t start = begin();                     \
        int result = REAL(name) arguments;            \
        on_path(ID_##id, start, result, dir, path);   \
        return result;                                \
    }

#if SINCE_GLIBC(33)
BOTH(ON_FD, fstat, fstat, int, (int fd, void *status), (fd, status), NO_OFFSET)
BOTH(ON_PATH, stat, stat, (const char *path, void *status), (path, status), AT_FDCWD)
BOTH(ON_PATH, lstat, stat, (const char *path, void *status), (path, status), AT_FDCWD)
BOTH(ON_PATH, fstatat, stat, (int dir, const char *path, void *status, int flags), (dir, path, status, flags), dir)
#endif
#if BEFORE_GLIBC(33)
BOTH(ON_FD, __fxstat, fstat, int, (int form, int fd, void *status), (form, fd, status), NO_OFFSET)
BOTH(ON_PATH, __xstat, stat, (int form, const char *path, void *status), (form, path, status), AT_FDCWD)
BOTH(ON_PATH, __lxstat, stat, (int form, const char *path, void *status), (form, path, status), AT_FDCWD)
BOTH(ON_PATH, __fxstatat, stat, (int form, int dir, const char *path, void *status, int flags), (form, dir, path, status, flags), dir)
#endif
#if SINCE_GLIBC(28)
ON_PATH(statx, stat, (int dir, const char *path, int flags, unsigned mask, void *status), (dir, path, flags, mask, status), dir)
ON_PATH(renameat2, rename, (int dir, const char *path, int to_dir, const char *to, unsigned flags), (dir, path, to_dir, to, flags), dir)
#endif
ON_PATH(faccessat, access, (int dir, const char *path, int mode, int flags), (dir, path, mode, flags), dir)
BOTH(ON_PATH, truncate, truncate, (const char *path, off_t size), (path, size), AT_FDCWD)
ON_PATH(mkdir, mkdir, (const char *path, mode_t mode), (path, mode), AT_FDCWD)
ON_PATH(mkdirat, mkdir, (int dir, const char *path, mode_t mode), (dir, path, mode), dir)
ON_PATH(chmod, chmod, (const char *path, mode_t mode), (path, mode), AT_FDCWD)
ON_PATH(fchmodat, chmod, (int dir, const char *path, mode_t mode, int flags), (dir, path, mode, flags), dir)
ON_PATH(link, link, (const char *from, const char *path), (from, path), AT_FDCWD)
ON_PATH(symlink, link, (const char *from, const char *path), (from, path), AT_FDCWD)
ON_PATH(unlink, unlink, (const char *path), (path), AT_FDCWD)
ON_PATH(unlinkat, unlink, (int dir, const char *path, int flags), (dir, path, flags), dir)
ON_PATH(remove, unlink, (const char *path), (path), AT_FDCWD)
ON_PATH(rmdir, rmdir, (const char *path), (path), AT_FDCWD)
ON_PATH(rename, rename, (const char *path, const char *to), (path, to), AT_FDCWD)
ON_PATH(renameat, rename, (int dir, const char *path, int to_dir, const char *to), (dir, path, to_dir, to), dir)

/* cairn_trace.h speaks through `access` to a path that cannot exist, so a program that uses it needs no library. */
WRAP(int, access, (const char *path, int mode)) {
    uint64_t start = begin();
    int result = REAL(access)(path, mode);
    bool request = result < 0 && errno == ENOTDIR;
    if (request && !strcmp(path, "/dev/null/cairn-trace-start"))
        set_paused(false);
    else if (request && !strcmp(path, "/dev/null/cairn-trace-stop"))
        set_paused(true);
    else
        on_path(ID_access, start, result, AT_FDCWD, path);
    return result;
}
