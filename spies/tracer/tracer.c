/* The tracing library, as one unit, so that a wrapper's path through it can be inlined. With STATIC defined it is the object
 * that `cairn trace link` adds to a program. */
#define _GNU_SOURCE

#include "settings.c"
#include "output.c"
#include "files.c"
#include "counters.c"
#include "events.c"
#include "live.c"
#include "submit.c"
#include "posix.c"
#include "stdio.c"
#ifndef STATIC
#include "mpi_abi.c"
#include "mpi.c"
#include "mpi_io.c"
#endif

__attribute__((constructor)) static void at_load(void) {
    int error = errno;
#ifndef STATIC
    find_all_next();
#endif
    if (running()) pthread_atfork(NULL, NULL, forked);
    errno = error;
}
