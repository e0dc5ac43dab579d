! Writes and reads unformatted, formatted and direct-access files.
program records
  implicit none
  real(8) :: field(10000)
  integer :: step, number
  field = 1
  open(10, file='field.bin', form='unformatted')
  open(11, file='log.txt')
  open(12, file='direct.bin', access='direct', recl=8)
  do step = 1, 20
    write(10) field
    write(11, *) step
    write(12, rec=21 - step) field(step)
    if (mod(step, 5) == 0) flush(11)
  end do
  rewind(10)
  rewind(11)
  do step = 1, 20
    read(10) field
    read(11, *) number
  end do
  close(10)
end program
