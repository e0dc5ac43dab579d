! Writes three files, of which only the second lies between the start and stop calls.
program region
  use cairn_trace
  implicit none
  call put('before')
  call cairn_trace_start()
  call put('inside')
  call cairn_trace_stop()
  call put('after')
contains
  subroutine put(name)
    character(*), intent(in) :: name
    open(10, file=name, access='stream')
    write(10) name
    close(10)
  end subroutine
end program
