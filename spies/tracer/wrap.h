/* How a function is put in front of the C library's: by its own name when preloaded, and as `__wrap_NAME` when linked.
 * The C names differ from the symbols, so that the headers' macros and inline forms do not get in the way. */
#pragma once
#include <dlfcn.h>

#include "state.h"

#define EXPORTED __attribute__((visibility("default")))

#ifdef STATIC

#define WRAP(type, name, parameters)                           \
    extern type real_##name parameters __asm__("__real_" #name); \
    type wrap_##name parameters __asm__("__wrap_" #name);      \
    type wrap_##name parameters
#define REAL(name) real_##name

#else

struct next {
    const char *name;
    void *function;
};

#define WRAP(type, name, parameters)                                                                     \
    static struct next next_##name __attribute__((used, section("cairn_next"), aligned(16))) = {#name, NULL}; \
    EXPORTED type wrap_##name parameters __asm__(#name);                                                 \
    type wrap_##name parameters
#define REAL(name) ((__typeof__(&wrap_##name))next_function(&next_##name))

static long not_there(void) {
    errno = ENOSYS;
    return -1;
}

static void *find_next(struct next *next) {
    int error = errno;
    void *function = dlsym(RTLD_NEXT, next->name);
    if (!function) dlerror();
    errno = error;
    return next->function = function ? function : (void *)not_there;
}

static inline void *next_function(struct next *next) { return next->function ? next->function : find_next(next); }

/* `dlsym` is not safe in a signal handler or a vfork child, so nothing is left for later. */
static void find_all_next(void) {
    extern struct next __start_cairn_next[] __attribute__((visibility("hidden")));
    extern struct next __stop_cairn_next[] __attribute__((visibility("hidden")));
    for (struct next *next = __start_cairn_next; next < __stop_cairn_next; next++) next_function(next);
}

#endif

/* The C library that is there at build time decides what a static program can call. A preloaded library may meet any. */
#ifdef STATIC
#define SINCE_GLIBC(minor) __GLIBC_PREREQ(2, minor)
#define BEFORE_GLIBC(minor) !__GLIBC_PREREQ(2, minor)
#else
#define SINCE_GLIBC(minor) 1
#define BEFORE_GLIBC(minor) 1
#endif
