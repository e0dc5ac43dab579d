/* Streams. The GNU C library makes their system calls itself, where no wrapper sees them, and `putc` may be no call at all.
 * But it makes them through a table of functions, whose layout is part of its binary interface. The library puts itself
 * into that table, and so counts what reaches the file system and adds nothing to a call that only fills a buffer. */
#include <link.h>
#include <stdio.h>

#include "wrap.h"

extern void *_IO_file_jumps[] __attribute__((weak)), *_IO_wfile_jumps[] __attribute__((weak));
extern ssize_t _IO_file_read(FILE *, void *, ssize_t) __attribute__((weak));
extern ssize_t _IO_file_write(FILE *, const void *, ssize_t) __attribute__((weak));
extern off_t _IO_file_seek(FILE *, off_t, int) __attribute__((weak));
extern int _IO_file_close(FILE *) __attribute__((weak));

enum { READ_SLOT = 14, WRITE_SLOT, SEEK_SLOT, CLOSE_SLOT };

static ssize_t stream_read(FILE *stream, void *data, ssize_t size) {
    uint64_t start = begin_on(stream->_fileno);
    ssize_t result = _IO_file_read(stream, data, size);
    on_descriptor(ID_stdio_read, start, result, stream->_fileno, ASK_OFFSET);
    return result;
}

/* The real one returns what it wrote before an error. */
static ssize_t stream_write(FILE *stream, const void *data, ssize_t size) {
    uint64_t start = size > 0 ? begin_on(stream->_fileno) : 0;
    ssize_t result = _IO_file_write(stream, data, size);
    if (result > 0) on_descriptor(ID_stdio_write, start, result, stream->_fileno, ASK_OFFSET);
    if (result < size) on_descriptor(ID_stdio_write, start && result > 0 ? now() : start, -1, stream->_fileno, ASK_OFFSET);
    return result;
}

static off_t stream_seek(FILE *stream, off_t at, int whence) {
    uint64_t start = begin_on(stream->_fileno);
    off_t result = _IO_file_seek(stream, at, whence);
    on_descriptor(ID_stdio_seek, start, result, stream->_fileno, NO_OFFSET);
    return result;
}

static int stream_close(FILE *stream) { CLOSE_AS(fclose, stream->_fileno, _IO_file_close(stream)); }

/* Whether the loader made the page at this address read-only. */
static int is_sealed(struct dl_phdr_info *object, size_t size, void *address) {
    (void)size;
    uintptr_t mask = ~((uintptr_t)getpagesize() - 1);
    for (int at = 0; at < object->dlpi_phnum; at++) {
        const ElfW(Phdr) *part = &object->dlpi_phdr[at];
        uintptr_t first = object->dlpi_addr + part->p_vaddr;
        if (part->p_type == PT_GNU_RELRO && (uintptr_t)address >= (first & mask) && (uintptr_t)address < ((first + part->p_memsz) & mask))
            return 1;
    }
    return 0;
}

static bool replace(void **slot, void *function) {
    size_t size = (size_t)getpagesize();
    void *page = (void *)((uintptr_t)slot & ~(size - 1));
    if (mprotect(page, size, PROT_READ | PROT_WRITE)) return false;
    STORE(*slot, function);
    if (dl_iterate_phdr(is_sealed, slot)) mprotect(page, size, PROT_READ);
    return true;
}

static bool watch_table(void **table) {
    return table && table[READ_SLOT] == (void *)_IO_file_read && table[WRITE_SLOT] == (void *)_IO_file_write &&
           table[SEEK_SLOT] == (void *)_IO_file_seek && table[CLOSE_SLOT] == (void *)_IO_file_close &&
           replace(&table[CLOSE_SLOT], stream_close) && replace(&table[READ_SLOT], stream_read) &&
           replace(&table[WRITE_SLOT], stream_write) && replace(&table[SEEK_SLOT], stream_seek);
}

static void watch_stdio(void) {
    if (!watch_table(_IO_file_jumps)) settings.troubles |= NO_STDIO;
    watch_table(_IO_wfile_jumps);
}

/* A stream's table lies right after it. Those of `popen` and of mapped files are not watched. */
static FILE *unwatched(FILE *stream) {
    void **table = *(void ***)(stream + 1);
    if (table[CLOSE_SLOT] != (void *)stream_close && stream->_fileno >= 0) forget((unsigned)stream->_fileno, (unsigned)stream->_fileno);
    return stream;
}

WRAP(int, fclose, (FILE *stream)) { return REAL(fclose)(unwatched(stream)); }
WRAP(int, pclose, (FILE *stream)) { return REAL(pclose)(unwatched(stream)); }

#define OPENS_STREAM(name, parameters, arguments, path, creates)                            \
    WRAP(FILE *, name, parameters) {                                                        \
        uint64_t start = begin();                                                           \
        FILE *stream = REAL(name) arguments;                                                \
        opened(ID_fopen, start, stream ? stream->_fileno : -1, AT_FDCWD, path, creates);    \
        return stream;                                                                      \
    }

BOTH(OPENS_STREAM, fopen, (const char *path, const char *mode), (path, mode), path, *mode != 'r')
BOTH(OPENS_STREAM, freopen, (const char *path, const char *mode, FILE *old), (path, mode, old), path, *mode != 'r')
BOTH(OPENS_STREAM, tmpfile, (void), (), NULL, true)
