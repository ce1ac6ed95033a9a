# The library's objects as an archive, so that a test can reach inside, or replace one of them.
add_library(pagequilt_internals STATIC
  $<TARGET_OBJECTS:pagequilt_core> $<TARGET_OBJECTS:pagequilt_host>)
target_include_directories(pagequilt_internals PUBLIC ../src)
target_link_libraries(pagequilt_internals
  PUBLIC pagequilt_headers Threads::Threads ${CMAKE_DL_LIBS})

add_subdirectory(model)
