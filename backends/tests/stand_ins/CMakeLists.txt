# Each goes to a folder of its own, for a test to put on the library path.
function(add_stand_in name library soversion)
  add_library(stand_in_${name} SHARED lib${library}.cpp $<TARGET_OBJECTS:pagequilt_host>)
  target_link_libraries(stand_in_${name} PRIVATE pagequilt_cpu_kernels Threads::Threads)
  target_compile_options(stand_in_${name} PRIVATE -O0)
  set_target_properties(stand_in_${name} PROPERTIES OUTPUT_NAME ${library} SOVERSION ${soversion}
    LIBRARY_OUTPUT_DIRECTORY "${PAGEQUILT_STAND_INS}/${name}")
endfunction()

if("cuda" IN_LIST PAGEQUILT_STOOD_IN)
  add_stand_in(cuda cuda 1)
  target_include_directories(stand_in_cuda SYSTEM PRIVATE "${PAGEQUILT_CUDA_INCLUDE_DIR}")
endif()
if("hip" IN_LIST PAGEQUILT_STOOD_IN)
  add_stand_in(hip amdhip64 7)
  target_link_libraries(stand_in_hip PRIVATE pagequilt_hip_headers)
  # HIP's header has declared the calls already, so they take the default.
  set_target_properties(stand_in_hip PROPERTIES CXX_VISIBILITY_PRESET default)
endif()
