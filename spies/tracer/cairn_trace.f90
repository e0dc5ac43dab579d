! Limits a trace of `cairn trace run` to the parts of a program that matter.
!
! Compile this file with the program. The calls do nothing when the program is not traced. Flush a unit before
! cairn_trace_stop, or what it has buffered is written outside the trace.
module cairn_trace
  use, intrinsic :: iso_c_binding, only: c_char, c_int, c_null_char
  implicit none
  private
  public :: cairn_trace_start, cairn_trace_stop

  interface
    integer(c_int) function c_access(path, mode) bind(c, name='access')
      import :: c_char, c_int
      character(kind=c_char), intent(in) :: path(*)
      integer(c_int), value :: mode
    end function
  end interface

contains

  ! The tracing library recognises these paths, which cannot exist.
  subroutine request(what)
    character(*), intent(in) :: what
    integer(c_int), volatile :: refused
    refused = c_access('/dev/null/cairn-trace-' // what // c_null_char, 0_c_int)
  end subroutine

  subroutine cairn_trace_start()
    call request('start')
  end subroutine

  subroutine cairn_trace_stop()
    call request('stop')
  end subroutine

end module
