/* MPI's file calls. A file's handle is a pointer in both families. */

#define MODE_CREATE 1
#define MODE_SEQUENTIAL 256

static struct mpi_file {
    word handle;
    struct file *file;
    bool placed; /* it may be asked for its position */
} mpi_files[256];

static struct mpi_file mpi_file_of(word handle) {
    for (size_t at = 0; handle && at < COUNT(mpi_files); at++)
        if (LOAD(mpi_files[at].handle) == handle) return mpi_files[at];
    return (struct mpi_file){.file = NULL};
}

/* ROMIO takes a driver's name before the path, as in `ufs:/scratch/out`. */
static const char *without_driver(const char *name) {
    size_t letters = strspn(name, "abcdefghijklmnopqrstuvwxyz2");
    return letters > 1 && name[letters] == ':' && syscall(SYS_faccessat, AT_FDCWD, name, F_OK) ? name + letters + 1 : name;
}

static struct file *mpi_file_named(const char *name, uint64_t start) {
    struct process *p = enter();
    if (!p) return NULL;
    struct file *file = file_at(p, AT_FDCWD, name, MPI_IO, start);
    leave(p);
    return file;
}

/* The calls beneath are named after the links in the path are followed, so this is too. The file may not exist yet. */
static struct file *mpi_file_at(const char *name, uint64_t start) {
    int error = errno;
    char *path = strdup(without_driver(name)), *slash = path ? strrchr(path, '/') : NULL, *full = path ? realpath(path, NULL) : NULL;
    if (!full && slash && slash != path) {
        *slash = 0;
        if ((full = malloc(PATH_MAX)) && realpath(path, full)) {
            append(full, PATH_MAX, "/");
            append(full, PATH_MAX, slash + 1);
        } else {
            free(full);
            full = NULL;
        }
        *slash = '/';
    }
    struct file *file = path ? mpi_file_named(full ? full : path, start) : NULL;
    free(full);
    free(path);
    errno = error;
    return file;
}

WRAP_MPI(File_open, 5) {
    struct file *file = b ? mpi_file_at((const char *)b, now()) : NULL;
    if (!file) return INVOKE(real, A5);
    struct call call = mpi_begins(ID_MPI_File_open, file);
    int error = INVOKE(real, A5);
    call.creates = c & MODE_CREATE;
    bool is_open = mpi_ends(&call, error);
    for (size_t at = 0; is_open && at < COUNT(mpi_files); at++) {
        word none = 0;
        if (!__atomic_compare_exchange_n(&mpi_files[at].handle, &none, *(word *)e, false, __ATOMIC_ACQ_REL, __ATOMIC_ACQUIRE)) continue;
        mpi_files[at].file = file;
        mpi_files[at].placed = !(c & MODE_SEQUENTIAL);
        break;
    }
    submit(&call);
    return error;
}

/* A file that found no place in the table has no `file`, and its calls end up as uncounted. */
#define ON_MPI_FILE(name, n, handle, before, after)             \
    WRAP_MPI(name, n) {                                         \
        struct mpi_file file = mpi_file_of(handle);             \
        if (!file.file) {                                       \
            mpi_miss();                                         \
            return INVOKE(real, A##n);                          \
        }                                                       \
        before;                                                 \
        struct call call = mpi_begins(ID_MPI_##name, file.file); \
        int error = INVOKE(real, A##n);                         \
        if (mpi_ends(&call, error)) after;                      \
        submit(&call);                                          \
        return error;                                           \
    }

static void release_mpi_file(word handle) {
    for (size_t at = 0; at < COUNT(mpi_files); at++)
        if (LOAD(mpi_files[at].handle) == handle) STORE(mpi_files[at].handle, 0);
}

#define NOTHING (void)0

ON_MPI_FILE(File_close, 1, a ? *(word *)a : 0, release_mpi_file(file.handle), NOTHING)
ON_MPI_FILE(File_sync, 1, a, NOTHING, NOTHING)
ON_MPI_FILE(File_seek, 3, a, NOTHING, NOTHING)
ON_MPI_FILE(File_set_view, 6, a, NOTHING, NOTHING)
ON_MPI_FILE(File_set_size, 2, a, NOTHING, NOTHING)

static int64_t position_of(struct mpi_file file) {
    int64_t position = NO_OFFSET;
    if (file.placed) INVOKE(mpi.File_get_position, file.handle, &position);
    return position;
}

/* `position` counts the elements of the file's view. */
static void moved(struct call *call, struct mpi_file file, int64_t position, int64_t bytes) {
    call->result = bytes;
    if (file.placed && position >= 0 && bytes && INVOKE(mpi.File_get_byte_offset, file.handle, position, &call->offset)) call->offset = NO_OFFSET;
}

#define READS(name, position) ON_MPI_FILE(name, 5, a, WITH_STATUS(e); int64_t at = position, moved(&call, file, at, message_in(e).bytes))
#define READS_AT(name) ON_MPI_FILE(name, 6, a, WITH_STATUS(f), moved(&call, file, (int64_t)b, message_in(f).bytes))
#define ASKS(name, n, position) ON_MPI_FILE(name, n, a, int64_t at = position, moved(&call, file, at, bytes_of((int)c, d)))
#define ASKS_AT(name, n) ON_MPI_FILE(name, n, a, NOTHING, moved(&call, file, (int64_t)b, bytes_of((int)d, e)))

READS(File_read, position_of(file))
READS(File_read_all, position_of(file))
READS(File_read_shared, NO_OFFSET)
READS(File_read_ordered, NO_OFFSET)
READS_AT(File_read_at)
READS_AT(File_read_at_all)
ASKS(File_iread, 5, position_of(file))
ASKS_AT(File_iread_at, 6)
ASKS(File_write, 5, position_of(file))
ASKS(File_write_all, 5, position_of(file))
ASKS(File_write_shared, 5, NO_OFFSET)
ASKS(File_write_ordered, 5, NO_OFFSET)
ASKS(File_iwrite, 5, position_of(file))
ASKS_AT(File_write_at, 6)
ASKS_AT(File_write_at_all, 6)
ASKS_AT(File_iwrite_at, 6)
ASKS(File_iread_all, 5, position_of(file))
ASKS_AT(File_iread_at_all, 6)
ASKS(File_iread_shared, 5, NO_OFFSET)
ASKS(File_iwrite_all, 5, position_of(file))
ASKS_AT(File_iwrite_at_all, 6)
ASKS(File_iwrite_shared, 5, NO_OFFSET)
ASKS(File_read_all_begin, 4, position_of(file))
ASKS_AT(File_read_at_all_begin, 5)
ASKS(File_read_ordered_begin, 4, NO_OFFSET)
ASKS(File_write_all_begin, 4, position_of(file))
ASKS_AT(File_write_at_all_begin, 5)
ASKS(File_write_ordered_begin, 4, NO_OFFSET)
