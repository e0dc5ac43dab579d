! Each rank writes 100 integers to its part of one file.
program shared
  use mpi
  implicit none
  integer :: rank, file, error, part(100), total
  call MPI_Init(error)
  call MPI_Comm_rank(MPI_COMM_WORLD, rank, error)
  part = rank
  call MPI_File_open(MPI_COMM_WORLD, 'state', MPI_MODE_CREATE + MPI_MODE_WRONLY, MPI_INFO_NULL, file, error)
  call MPI_File_write_at_all(file, int(400 * rank, MPI_OFFSET_KIND), part, 100, MPI_INTEGER, MPI_STATUS_IGNORE, error)
  call MPI_File_close(file, error)
  call MPI_Allreduce(rank, total, 1, MPI_INTEGER, MPI_SUM, MPI_COMM_WORLD, error)
  call MPI_Finalize(error)
end program
