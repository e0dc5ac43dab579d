/* Writes 1 MiB for each rank, in the way that its argument names. */
#include <fcntl.h>
#include <mpi.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#define PART (1 << 20)
#define WORLD MPI_COMM_WORLD

static char part[PART];
static int rank, ranks;

static void save(const char *name, const char *data, size_t size) {
    FILE *file = fopen(name, "w");
    if (!file || fwrite(data, 1, size, file) != size || fclose(file)) MPI_Abort(WORLD, 1);
}

static void serial(void) {
    char *all = malloc((size_t)ranks * PART);
    MPI_Gather(part, PART, MPI_BYTE, all, PART, MPI_BYTE, 0, WORLD);
    if (rank == 0) save("state", all, (size_t)ranks * PART);
    free(all);
}

static void apart(void) {
    char name[32];
    snprintf(name, sizeof name, "state.%d", rank);
    save(name, part, PART);
}

static void together(void) {
    MPI_File file;
    MPI_File_open(WORLD, "state", MPI_MODE_CREATE | MPI_MODE_RDWR, MPI_INFO_NULL, &file);
    MPI_File_set_view(file, 16, MPI_INT, MPI_INT, "native", MPI_INFO_NULL);
    MPI_File_write_at_all(file, (MPI_Offset)rank * PART / 4, part, PART / 4, MPI_INT, MPI_STATUS_IGNORE);
    MPI_Barrier(WORLD);
    MPI_File_seek(file, rank, MPI_SEEK_SET);
    MPI_File_read(file, part, 25, MPI_INT, MPI_STATUS_IGNORE);
    MPI_File_close(&file);
}

/* The last rank rewrites its part for half a second, as if its storage were slow. */
static void write_slowly(void) {
    int fd = open("state", O_WRONLY | O_CREAT, 0666);
    MPI_Barrier(WORLD);
    double until = MPI_Wtime() + (rank == ranks - 1 ? 0.5 : 0);
    do
        if (pwrite(fd, part, PART, (off_t)rank * PART) != PART) MPI_Abort(WORLD, 1);
    while (MPI_Wtime() < until);
    close(fd);
}

static void slow(void) {
    write_slowly();
    MPI_Barrier(WORLD);
}

static void told(void) {
    write_slowly();
    MPI_Bcast(part, 1, MPI_BYTE, ranks - 1, WORLD);
}

/* Rank 0 is killed once the test has seen the others wait for it. */
static void killed(void) {
    for (int tries = 0; rank == 0 && tries < 6000 && access("seen", F_OK); tries++) usleep(10000);
    if (rank == 0) raise(SIGKILL);
    MPI_Barrier(WORLD);
}

/* All write by calls that return at once, and rank 0 adds a part by one that does not. */
static void split(void) {
    MPI_File file;
    MPI_Request request;
    MPI_File_open(WORLD, "state", MPI_MODE_CREATE | MPI_MODE_RDWR, MPI_INFO_NULL, &file);
    MPI_File_iwrite_at_all(file, (MPI_Offset)rank * PART, part, PART / 2, MPI_BYTE, &request);
    MPI_Wait(&request, MPI_STATUS_IGNORE);
    MPI_File_write_at_all_begin(file, (MPI_Offset)rank * PART + PART / 2, part, PART / 2, MPI_BYTE);
    MPI_File_write_at_all_end(file, part, MPI_STATUS_IGNORE);
    MPI_File_read_all_begin(file, part, 10, MPI_INT);
    MPI_File_read_all_end(file, part, MPI_STATUS_IGNORE);
    if (rank == 0) MPI_File_write_at(file, (MPI_Offset)ranks * PART, part, PART, MPI_BYTE, MPI_STATUS_IGNORE);
    MPI_File_close(&file);
}

/* The others wait as long, but for a rank that is not writing. */
static void late(void) {
    together();
    if (rank == 0) usleep(500000);
    MPI_Barrier(WORLD);
}

/* Each rank sends the next one 10, 20 and 30 ints, the last on a communicator that numbers the ranks backwards. */
static void messages(void) {
    int next = (rank + 1) % ranks, before = (rank + ranks - 1) % ranks, out[30] = {rank}, in[40], sum = 0;
    MPI_Request requests[2];
    MPI_Status statuses[2];
    MPI_Comm backwards;
    MPI_Sendrecv(out, 10, MPI_INT, next, 1, in, 40, MPI_INT, before, 1, WORLD, MPI_STATUS_IGNORE);
    MPI_Irecv(in, 40, MPI_INT, MPI_ANY_SOURCE, 2, WORLD, &requests[0]);
    MPI_Isend(out, 20, MPI_INT, next, 2, WORLD, &requests[1]);
    MPI_Waitall(2, requests, statuses);
    MPI_Comm_split(WORLD, 0, -rank, &backwards);
    MPI_Isend(out, 30, MPI_INT, ranks - 1 - next, 3, backwards, &requests[0]);
    MPI_Recv(in, 40, MPI_INT, MPI_ANY_SOURCE, MPI_ANY_TAG, backwards, MPI_STATUS_IGNORE);
    MPI_Wait(&requests[0], MPI_STATUS_IGNORE);
    MPI_Send(out, 1, MPI_INT, MPI_PROC_NULL, 4, WORLD);
    MPI_Bcast(out, 5, MPI_INT, 1, WORLD);
    MPI_Allreduce(in, &sum, 1, MPI_INT, MPI_SUM, WORLD);
    MPI_Comm_set_errhandler(WORLD, MPI_ERRORS_RETURN);
    int error = MPI_Send(out, 1, MPI_INT, ranks, 5, WORLD);
    if (rank == 0) printf("%d %d %d %d\n", statuses[0].MPI_SOURCE, out[0], sum, error != MPI_SUCCESS);
}

int main(int count, char **words) {
    static const struct {
        const char *name;
        void (*run)(void);
    } ways[] = {{"serial", serial}, {"apart", apart}, {"together", together}, {"slow", slow}, {"late", late},
                {"told", told}, {"killed", killed}, {"split", split}, {"messages", messages}};
    MPI_Init(&count, &words);
    MPI_Comm_rank(WORLD, &rank);
    MPI_Comm_size(WORLD, &ranks);
    for (size_t at = 0; at < sizeof ways / sizeof *ways; at++)
        if (!strcmp(words[1], ways[at].name)) ways[at].run();
    return MPI_Finalize();
}
