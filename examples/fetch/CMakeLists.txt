# Builds pagequilt as part of another project. add_subdirectory gives the same targets.
cmake_minimum_required(VERSION 3.22)
project(with_pagequilt LANGUAGES C CXX)
enable_testing()

set(PAGEQUILT_URL "" CACHE STRING "pagequilt's git repository")
set(PAGEQUILT_TAG main CACHE STRING "A commit, tag or branch of it")
include(FetchContent)
FetchContent_Declare(pagequilt GIT_REPOSITORY "${PAGEQUILT_URL}" GIT_TAG "${PAGEQUILT_TAG}")
FetchContent_MakeAvailable(pagequilt)

add_executable(pool_cpp ../pool.cpp)
target_link_libraries(pool_cpp PRIVATE pagequilt::pagequilt)
add_test(NAME pool_cpp COMMAND pool_cpp)

add_executable(pool_c_static ../pool.c)
target_link_libraries(pool_c_static PRIVATE pagequilt::static)
add_test(NAME pool_c_static COMMAND pool_c_static)
