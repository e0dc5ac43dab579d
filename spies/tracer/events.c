/* Appends a call to the trace as an event. */
#include "state.h"

#define LONGEST_EVENT (2 + 8 * 10)

PER_THREAD struct {
    int pid, id;
} thread;

static inline unsigned char *put(unsigned char *to, uint64_t number) {
    for (; number > 127; number >>= 7) *to++ = (unsigned char)(number | 128);
    *to++ = (unsigned char)number;
    return to;
}

static inline uint64_t zigzag(int64_t number) { return (uint64_t)number << 1 ^ (uint64_t)(number >> 63); }

static bool next_events_block(struct process *p) {
    uint64_t size = block_size(p->event_bytes), left = (settings.cap - p->event_bytes) & ~(uint64_t)7;
    if (size > left) size = left;
    if (size < sizeof(struct block) + LONGEST_EVENT) {
        p->header->troubles |= CAPPED;
        return false;
    }
    struct block *block = add_block(p, EVENTS, (uint32_t)size);
    if (!block) return false;
    if (p->events_block) unmap_part(p->events_block, p->events_block->size);
    p->events_block = block;
    p->event_bytes += size;
    memset(&p->before, 0, sizeof p->before);
    return true;
}

static inline void record(struct process *p, const struct call *call, const struct file *file) {
    if (room_in(p->events_block) < LONGEST_EVENT && !next_events_block(p)) {
        p->header->unrecorded += !call->begins;
        return;
    }
    if (thread.pid != p->pid) thread.pid = p->pid, thread.id = (int)syscall(SYS_gettid);

    struct block *block = p->events_block;
    unsigned char *event = block->data + block->used, *to = event + 2, flags = call->begins ? BEGINS : 0;
    uint64_t number = file ? file->number + 1 : 0;
    to = put(to, zigzag((int64_t)(call->start - p->before.end)));
    to = put(to, call->end - call->start);
    p->before.end = call->end;
    if (number != p->before.file) flags |= NEW_FILE, to = put(to, p->before.file = number);
    if ((uint64_t)thread.id != p->before.thread) flags |= NEW_THREAD, to = put(to, p->before.thread = (uint64_t)thread.id);
    if (call->offset >= 0) {
        if (call->offset == p->before.offset)
            flags |= FOLLOWS;
        else
            flags |= AT_OFFSET, to = put(to, (uint64_t)call->offset);
        p->before.offset = (int64_t)((uint64_t)call->offset + (uint64_t)(call->result > 0 ? call->result : 0));
    }
    if (call->result != p->before.result) flags |= NEW_RESULT, to = put(to, zigzag(p->before.result = call->result));
    if (call->message) flags |= MESSAGE, to = put(put(to, call->peer < 0 ? 0 : (uint64_t)call->peer + 1), call->tag);
    event[0] = call->id;
    event[1] = flags;
    STORE(block->used, (uint32_t)(to - block->data));
    p->header->events += !call->begins;
}
