/* writes FILE N: makes N writes of one byte, and prints the nanoseconds that one took. Built with WITH_MPI, the ranks also
 * meet after every hundredth. */
#include <fcntl.h>
#include <stdio.h>
#include <stdlib.h>
#include <time.h>
#include <unistd.h>
#ifdef WITH_MPI
#include <mpi.h>
#endif

static double nanos(void) {
    struct timespec time;
    clock_gettime(CLOCK_MONOTONIC, &time);
    return 1e9 * time.tv_sec + time.tv_nsec;
}

int main(int count, char **words) {
    if (count != 3) return 2;
#ifdef WITH_MPI
    MPI_Init(&count, &words);
#endif
    int fd = open(words[1], O_WRONLY | O_CREAT | O_TRUNC, 0666);
    long writes = atol(words[2]);
    double start = nanos();
    for (long done = 1; done <= writes; done++) {
        if (write(fd, "x", 1) != 1) return 1;
#ifdef WITH_MPI
        if (done % 100 == 0) MPI_Barrier(MPI_COMM_WORLD);
#endif
    }
    printf("%.1f\n", (nanos() - start) / writes);
#ifdef WITH_MPI
    MPI_Finalize();
#endif
    return 0;
}
