/* Finds the trace directory, and reads what `cairn trace run` left there and what the launcher put in the environment. */
#include <dlfcn.h>
#include <stdlib.h>
#include <sys/auxv.h>

#include "state.h"

#define EACH_SETTING(entry) \
    for (const char *entry = settings.text; entry < settings.text + settings.length; entry += strlen(entry) + 1)

static bool find_directory(void) {
#ifdef STATIC
    /* A program that has a loader is traced by the preloaded library, and would be counted twice. */
    const char *dir = getauxval(AT_BASE) ? NULL : secure_getenv("CAIRN_TRACE");
    if (!dir) return false;
    append(settings.dir, PATH_MAX, dir);
#else
    /* The library lies in DIR/lib, so a remote rank needs no variable but LD_PRELOAD. */
    Dl_info self;
    if (getauxval(AT_SECURE) || !dladdr(&settings, &self) || !self.dli_fname) return false;
    append(settings.dir, PATH_MAX, self.dli_fname);
    for (int up = 0; up < 2; up++) {
        char *slash = strrchr(settings.dir, '/');
        if (!slash) return false;
        *slash = 0;
    }
#endif
    return true;
}

static const char *first_set(const char *const *names) {
    for (; *names; names++) {
        const char *value = getenv(*names);
        if (value && *value) return value;
    }
    return NULL;
}

static uint64_t number_in(const char *text) {
    uint64_t number = 0;
    while (*text >= '0' && *text <= '9') number = number * 10 + (uint64_t)(*text++ - '0');
    return number;
}

/* The digit by which a process tells the programs that it executes whether it is paused, or NULL. */
static char *pause_digit(void) {
    char *digit = getenv("CAIRN_TRACE_PAUSED");
    return digit && (*digit == '0' || *digit == '1') ? digit : NULL;
}

static void read_environment(void) {
    const char *digit = pause_digit(), *tasks = getenv("SLURM_STEP_NUM_TASKS");
    if (digit) paused = *digit == '1';

    const char *rank = first_set((const char *[]){"OMPI_COMM_WORLD_RANK", "PMIX_RANK", "PMI_RANK", NULL});
    /* A batch script and the shell of `srun --pty` have SLURM_PROCID too, and are no ranks. */
    if (!rank && getenv("SLURM_STEP_ID") && !(tasks && !strcmp(tasks, "1"))) rank = getenv("SLURM_PROCID");
    settings.rank = rank && *rank >= '0' && *rank <= '9' ? (int)(number_in(rank) & INT_MAX) : -1;

    const char *own = first_set((const char *[]){"CAIRN_JOB", NULL});
    const char *job = first_set((const char *[]){"SLURM_JOB_ID", "PBS_JOBID", "LSB_JOBID", NULL});
    if (own) append(settings.job, sizeof settings.job, own);
    if (job) append(own ? settings.within : settings.job, own ? sizeof settings.within : sizeof settings.job, job);
    const char *run = first_set((const char *[]){"PMIX_NAMESPACE", "SLURM_STEP_ID", NULL});
    if (run) append(settings.run, sizeof settings.run, run);
}

/* Returns whether there is anything to do. */
static bool read_settings(void) {
    static char path[PATH_MAX];
    if (!find_directory()) return false;
    append(path, PATH_MAX, settings.dir);
    append(path, PATH_MAX, "/lib/settings");
    long length = raw_read(path, settings.text, sizeof settings.text - 1);
    if (length <= 0) return false;
    settings.length = (size_t)length;
    EACH_SETTING(entry) {
        switch (*entry) {
            case 'D': settings.dir[0] = 0, append(settings.dir, PATH_MAX, entry + 1); break;
            case 'E': settings.events = true; break;
            case 'P': paused = true; break;
            case 'C': settings.cap = number_in(entry + 1); break;
            case 'L': settings.live = true; break;
            case '+': settings.includes = true; break;
        }
    }
    read_environment();
    return true;
}

static bool lies_under(const char *path, const char *dir) {
    size_t length = strlen(dir);
    return !strncmp(path, dir, length) && (!path[length] || path[length] == '/' || length == 1);
}

/* Memory that only looks like a file. MPI libraries fill theirs with `write`, to make sure of the room. */
static bool is_shared_memory(const char *path) {
    static const char *const starts[] = {"/memfd:", "/dev/shm/ucx_shm_", "/dev/shm/mpich_sh", "/dev/shm/open_mpi.",
                                         "/dev/shm/vader_segment.", "/dev/shm/sm_segment."};
    for (size_t at = 0; at < COUNT(starts); at++)
        if (!strncmp(path, starts[at], strlen(starts[at]))) return true;
    return false;
}

/* The longest rule that covers the path decides. */
static bool is_traced(const char *path) {
    if (is_shared_memory(path)) return false;
    bool traced = !settings.includes;
    size_t longest = 0;
    EACH_SETTING(entry) {
        if ((*entry == '+' || *entry == '-') && strlen(entry) >= longest && lies_under(path, entry + 1)) {
            longest = strlen(entry);
            traced = *entry == '+';
        }
    }
    return traced;
}
