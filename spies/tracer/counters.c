/* Adds a call to the counters of its file. */
#include "state.h"

/* Darshan's bins, so that the two can be compared. */
static inline unsigned size_bin(uint64_t bytes) {
    static const uint64_t most[] = {100, 1 << 10, 10 << 10, 100 << 10, 1 << 20, 4 << 20, 10 << 20, 100 << 20, 1 << 30};
    unsigned bin = 0;
    while (bin < COUNT(most) && bytes > most[bin]) bin++;
    return bin;
}

/* `previous` is where the file's last transfer in the same direction ended. */
static inline void count(struct counters *counters, const struct call *call, int64_t previous) {
    enum sort sort = sort_of[call->id];
    uint64_t nanos = call->end - call->start;
    struct transfers *transfers = sort == READ ? &counters->read : sort == WRITE ? &counters->write : NULL;
    *(transfers ? &transfers->nanos : sort == SYNC ? &counters->sync_nanos : &counters->meta_nanos) += nanos;
    if (call->result < 0) {
        counters->failures++;
    } else if (transfers) {
        transfers->calls++;
        transfers->bytes += (uint64_t)call->result;
        transfers->sizes[size_bin((uint64_t)call->result)]++;
        if (call->offset >= 0 && previous >= 0) {
            transfers->followers++;
            transfers->sequential += call->offset == previous;
        }
    } else {
        ++*(sort == OPEN ? &counters->opens : sort == SEEK ? &counters->seeks : sort == SYNC ? &counters->syncs : &counters->others);
        if (call->creates && !counters->created) counters->created = call->end;
    }
}

/* Returns where the transfer before this one ended. */
static inline int64_t advance(struct file *file, const struct call *call) {
    enum sort sort = sort_of[call->id];
    if (sort == OPEN) file->ends[0] = file->ends[1] = NO_OFFSET;
    if ((sort != READ && sort != WRITE) || call->result < 0 || call->offset < 0 || !file->number) return NO_OFFSET;
    int64_t previous = file->ends[sort == WRITE];
    file->ends[sort == WRITE] = call->offset + call->result;
    return previous;
}
