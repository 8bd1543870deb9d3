! This program writes a travelling wave on a grid whose rows are split among the ranks, and the positions of
! its crests as particles. The file has height(nx, ny) as (time, y, x). ParaView opens wave.h5.vtkhdf.
!
!     mpifort wave.f90 $(pkg-config --cflags --libs gpuwrite-fortran) -o wave
!     mpirun -n 4 ./wave
program wave
    use, intrinsic :: iso_fortran_env, only: error_unit, int64, real64
    use mpi_f08
    use gpuwrite
    implicit none

    integer(int64), parameter :: nx = 61, ny = 47
    type(gpuwrite_context) :: context
    type(gpuwrite_file) :: file
    type(gpuwrite_dataset) :: heights, crests
    type(gpuwrite_block) :: slab
    real(real64), allocatable :: height(:, :)
    integer(int64), allocatable :: places(:, :)
    integer(int64) :: offset, rows, found, i, j
    integer :: provided, rank, ranks, step

    call MPI_Init_thread(MPI_THREAD_FUNNELED, provided)
    call MPI_Comm_rank(MPI_COMM_WORLD, rank)
    call MPI_Comm_size(MPI_COMM_WORLD, ranks)
    offset = ny*rank/ranks
    rows = ny*(rank + 1)/ranks - offset
    allocate (height(0:nx + 1, 0:rows + 1), source=0.0_real64)
    allocate (places(2, nx*rows))

    slab = gpuwrite_block([0_int64, offset], [nx, rows], ghosts=1)
    call check(gpuwrite_init(MPI_COMM_WORLD, context))
    call check(gpuwrite_open(context, "wave.h5", GPUWRITE_OVERWRITE, file))
    call check(gpuwrite_define(file, "height", GPUWRITE_STEPS, GPUWRITE_FLOAT64, [nx, ny], heights, [slab], &
                               dims=["x", "y"], origin=[0.2d0, 0.1d0], spacing=[0.2d0, 0.1d0]))
    call check(gpuwrite_define(file, "crests", GPUWRITE_PARTICLES, GPUWRITE_INT64, [2_int64, nx], crests, &
                               dims=["axis ", "crest"]))
    call check(gpuwrite_set_attribute(file, "height", "units", "m"))

    do step = 0, 3
        found = 0
        do j = 1, rows
            do i = 1, nx
                height(i, j) = sin(0.2_real64*i + 0.1_real64*(offset + j) - step)
                if (height(i, j) < 0.99_real64) cycle
                found = found + 1
                places(:, found) = [i, offset + j]
            end do
        end do
        call check(gpuwrite_begin_step(file, real(step, real64)))
        call check(gpuwrite_write(heights, height, slab))
        call check(gpuwrite_write(crests, places(:, :found), gpuwrite_block(shape=[2_int64, found])))
        call check(gpuwrite_end_step(file))
    end do

    call check(gpuwrite_close(file))
    call check(gpuwrite_finalize(context))
    call MPI_Finalize()

contains

    ! All ranks get the same status, so they can stop together.
    subroutine check(status)
        integer, intent(in) :: status

        if (status == GPUWRITE_OK) return
        if (rank == 0) write (error_unit, "(a)") gpuwrite_message()
        call MPI_Finalize()
        stop 1
    end subroutine

end program
