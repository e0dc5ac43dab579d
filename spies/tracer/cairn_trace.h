/* Limits a trace of `cairn trace run` to the parts of a program that matter.
 *
 * There is nothing to link, and the calls do nothing when the program is not traced. They apply to all threads of the
 * process, and to the processes that it starts afterwards. */
#ifndef CAIRN_TRACE_H
#define CAIRN_TRACE_H

#include <errno.h>
#include <unistd.h>

/* The tracing library recognises these paths, which cannot exist. */
static __inline__ void cairn_trace_request(const char *path) {
    int error = errno;
    (void)!access(path, F_OK);
    errno = error;
}

static __inline__ void cairn_trace_start(void) { cairn_trace_request("/dev/null/cairn-trace-start"); }

static __inline__ void cairn_trace_stop(void) { cairn_trace_request("/dev/null/cairn-trace-stop"); }

#endif
