/* EVPath's side of the benchmark.
 *
 *   peer pipeline COUNT ROWS           filter, transform and terminal in this process
 *   peer receive COUNT ROWS            the end of a bridge; writes its contact to standard error
 *   peer send COUNT ROWS CONTACT       the start of one; runs until it is killed
 *
 * With -paced after `send` and `receive`, a record leaves each millisecond, and the end prints their latency.
 *
 * With ROWS = 1 a record is an event, which is what EVPath's stones work on. With more, this program packs that many
 * into an array in each event, and loops over it in its handlers. The terminal prints the line that lib/records.sh reads.
 */
#include <inttypes.h>
#include <net/if.h>
#include <stddef.h>
#include <stdio.h>
#include <stdlib.h>
#include <time.h>

#include "evpath.h"
#include "records.h"

struct pack {
    uint64_t count;
    struct record rows[];
};

static uint64_t count, rows;
/* Each record's latency, if they are paced. */
static uint64_t *latencies;
static FMFormat formats[3];

static _Noreturn void fail(const char *why) {
    fprintf(stderr, "peer: %s\n", why);
    exit(1);
}

static uint64_t now(void) {
    struct timespec time;
    clock_gettime(CLOCK_REALTIME, &time);
    return (uint64_t)time.tv_sec * 1000000000 + time.tv_nsec;
}

/* By default EVPath listens on every interface, and calls name servers on the internet. */
static CManager start_in_isolation(void) {
    struct if_nameindex *interfaces = if_nameindex();
    if (!interfaces || !interfaces[0].if_name || interfaces[1].if_name)
        fail("this runs only in a network namespace that has nothing but loopback; use bench/run");
    if_freenameindex(interfaces);
    setenv("ATOM_SERVER_HOST", "127.0.0.1", 1);
    setenv("FORMAT_SERVER_HOST", "127.0.0.1", 1);
    setenv("ADIOS2_IP", "127.0.0.1", 1);
    setenv("CMSelfFormats", "1", 1);
    return CManager_create();
}

static void describe(void) {
    static char names[FIELDS][8], array[32];
    static FMField record[2 + FIELDS + 1] = {
        {"time", "unsigned integer", 8, offsetof(struct record, time)},
        {"seq", "unsigned integer", 8, offsetof(struct record, seq)},
    };
    static FMField pack[3] = {
        {"count", "unsigned integer", 8, offsetof(struct pack, count)},
        {"rows", array, sizeof(struct record), offsetof(struct pack, rows)},
    };
    for (int field = 0; field < FIELDS; field++) {
        snprintf(names[field], sizeof names[field], "v%d", field);
        record[2 + field] = (FMField){names[field], "float", 8, offsetof(struct record, v) + 8 * field};
    }
    snprintf(array, sizeof array, "record[%" PRIu64 "]", rows);
    formats[0] = (FMFormat){"pack", pack, sizeof(struct pack) + rows * sizeof(struct record), NULL};
    formats[rows > 1] = (FMFormat){"record", record, sizeof(struct record), NULL};
}

static int compare(const void *a, const void *b) {
    return (*(const uint64_t *)a > *(const uint64_t *)b) - (*(const uint64_t *)a < *(const uint64_t *)b);
}

static void take(const struct record *record) {
    static uint64_t records, misplaced, sum, began;
    if (records == 0) began = record->time;
    if (latencies && records < count) latencies[records] = now() - record->time;
    misplaced += record->seq != records;
    sum += checksum(record);
    if (++records >= count) {
        printf("%" PRIu64 " %" PRIu64 " %016" PRIx64 " ", records, misplaced, sum);
        if (latencies) {
            qsort(latencies, count, sizeof *latencies, compare);
            printf("%" PRIu64 " %" PRIu64 "\n", latencies[count / 2], latencies[count * 99 / 100]);
        } else {
            printf("%.6f\n", (now() - began) / 1e9);
        }
        fflush(stdout);
    }
}

static int on_event(CManager manager, void *event, void *data, attr_list attributes) {
    const struct pack *pack = event;
    if (rows == 1) take(event);
    for (uint64_t row = 0; rows > 1 && row < pack->count; row++) take(&pack->rows[row]);
    return 0;
}

static EVstone terminal(CManager manager) {
    EVstone stone = EValloc_stone(manager);
    EVassoc_terminal_action(manager, stone, formats, on_event, NULL);
    return stone;
}

static EVstone step(CManager manager, char *spec, EVstone next) {
    EVstone stone = EValloc_stone(manager);
    EVaction_set_output(manager, stone, EVassoc_immediate_action(manager, stone, spec, NULL), 0, next);
    return stone;
}

/* EVPath compiles the handlers' text to machine code. Its filter passes or drops whole events, so for packs the
 * condition is part of the transform. */
static EVstone pipeline(CManager manager) {
    const char *in = rows == 1 ? "input" : "input.rows[i]", *out = rows == 1 ? "output" : "output.rows[n]";
    char *code;
    size_t length;
    FILE *text = open_memstream(&code, &length);
    fputs(rows == 1 ? "{" : "{int i; int n = 0; for (i = 0; i < input.count; i++) { if (input.rows[i].v1 > 0.5) {", text);
    fprintf(text, "%s.time = %s.time; %s.seq = %s.seq;", out, in, out, in);
    for (int field = 0; field < FIELDS; field++) fprintf(text, "%s.v%d = %s.v%d * 2.0;", out, field, in, field);
    fputs(rows == 1 ? "return 1;}" : "n++; }} output.count = n; return 1;}", text);
    fclose(text);
    EVstone transform = step(manager, create_transform_action_spec(formats, formats, code), terminal(manager));
    free(code);
    return rows > 1 ? transform : step(manager, create_filter_action_spec(formats, "{return input.v1 > 0.5;}"), transform);
}

static void submit(CManager manager, EVstone stone, bool random) {
    EVsource source = EVcreate_submit_handle(manager, stone, formats);
    struct generator values = generator(random);
    struct pack *pack = calloc(1, sizeof *pack + rows * sizeof(struct record));
    if (!pack) fail("out of memory");
    pack->count = rows;
    /* Only the first record's time is used, so EVPath is spared reading the clock again. */
    pack->rows[0].time = now();
    for (uint64_t seq = 0; seq < count; seq += rows) {
        if (latencies) {
            nanosleep(&(struct timespec){0, 1000000 - now() % 1000000}, NULL);
            pack->rows[0].time = now();
        }
        for (uint64_t row = 0; row < rows; row++) generate(&values, seq + row, &pack->rows[row]);
        EVsubmit(source, rows == 1 ? (void *)pack->rows : pack, NULL);
    }
}

int main(int argc, char **argv) {
    if (argc < 4) fail("usage: peer pipeline|receive|send COUNT ROWS [CONTACT]");
    count = strtoull(argv[2], NULL, 10);
    rows = strtoull(argv[3], NULL, 10);
    if (rows < 1 || rows > 65536 || count % rows) fail("ROWS must be from 1 to 65536, and divide COUNT");
    char *paced = strstr(argv[1], "-paced");
    if (paced) {
        *paced = 0;
        if (!(latencies = calloc(count, sizeof *latencies))) fail("out of memory");
    }
    describe();
    CManager manager = start_in_isolation();
    if (!strcmp(argv[1], "pipeline")) {
        submit(manager, pipeline(manager), false);
    } else if (!strcmp(argv[1], "receive")) {
        if (!CMlisten(manager)) fail("cannot listen");
        EVstone stone = terminal(manager);
        fprintf(stderr, "listening on %d:%s\n", stone, attr_list_to_string(CMget_contact_list(manager)));
        CMrun_network(manager);
    } else if (!strcmp(argv[1], "send") && argc == 5 && strchr(argv[4], ':')) {
        EVstone stone = EValloc_stone(manager);
        attr_list contact = attr_list_from_string(strchr(argv[4], ':') + 1);
        if (!CMlisten(manager) || EVassoc_bridge_action(manager, stone, contact, atoi(argv[4])) < 0)
            fail("cannot connect");
        submit(manager, stone, true);
        CMrun_network(manager);
    } else {
        fail("unknown command");
    }
}
