cmake_minimum_required(VERSION 3.24)
if(NOT DEFINED CMAKE_CUDA_ARCHITECTURES AND NOT DEFINED ENV{CUDAARCHS})
  set(CMAKE_CUDA_ARCHITECTURES all-major)
endif()
set(CMAKE_BUILD_TYPE Release CACHE STRING "")
project(gray-scott LANGUAGES CXX CUDA)

find_package(gpuwrite 0.1 REQUIRED)

add_executable(gray-scott main.cu)
target_compile_features(gray-scott PRIVATE cuda_std_17)
target_link_libraries(gray-scott PRIVATE gpuwrite::gpuwrite)
