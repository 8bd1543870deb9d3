cmake_minimum_required(VERSION 3.18)
project(wave LANGUAGES Fortran)

find_package(gpuwrite 0.1 REQUIRED COMPONENTS Fortran)

add_executable(wave wave.f90)
target_link_libraries(wave PRIVATE gpuwrite::fortran)
