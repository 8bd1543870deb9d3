cmake_minimum_required(VERSION 3.18)
project(heat LANGUAGES C)

find_package(gpuwrite 0.1 REQUIRED)

add_executable(heat heat.c)
target_link_libraries(heat PRIVATE gpuwrite::gpuwrite)
