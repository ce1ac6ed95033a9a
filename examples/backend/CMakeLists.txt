# A backend that is built apart from pagequilt. docs/writing-a-backend.md walks through it.
cmake_minimum_required(VERSION 3.22)
project(toy_backend LANGUAGES CXX)

find_package(pagequilt REQUIRED)

add_library(toy MODULE toy_backend.cpp toy_kernels.cpp)
target_link_libraries(toy PRIVATE pagequilt::headers)
target_compile_features(toy PRIVATE cxx_std_17)
set_target_properties(toy PROPERTIES CXX_VISIBILITY_PRESET hidden)

enable_testing()
add_test(NAME conformance
         COMMAND pagequilt::command conform --backend $<TARGET_FILE:toy> --require kernels)
