add_library(pagequilt_hip_headers INTERFACE)
target_include_directories(pagequilt_hip_headers SYSTEM INTERFACE "${PAGEQUILT_HIP_INCLUDE_DIR}")

add_library(pagequilt_hip MODULE hip_backend.cpp instance.cpp memory.cpp streams.cpp)
target_link_libraries(pagequilt_hip PRIVATE pagequilt_headers pagequilt_hip_headers ${CMAKE_DL_LIBS})
target_link_options(pagequilt_hip PRIVATE LINKER:--no-undefined)
set_target_properties(pagequilt_hip PROPERTIES
  LIBRARY_OUTPUT_DIRECTORY "${CMAKE_LIBRARY_OUTPUT_DIRECTORY}/pagequilt")
add_dependencies(pagequilt_plugins pagequilt_hip)

if(NOT PAGEQUILT_HIP STREQUAL "nvidia")
  target_compile_definitions(pagequilt_hip_headers INTERFACE __HIP_PLATFORM_AMD__)
  target_sources(pagequilt_hip PRIVATE platform_amd.cpp)
  return()
endif()

# This nvcc need not be the one that CMake has for the CUDA language.
set(object "${CMAKE_CURRENT_BINARY_DIR}/platform_nvidia.o")
add_custom_command(OUTPUT "${object}"
  COMMAND "${PAGEQUILT_HIP_NVCC}" -std=c++17 -O2 -D__HIP_PLATFORM_NVIDIA__
          -ccbin "${CMAKE_CXX_COMPILER}" -Xcompiler=-fPIC,-fvisibility=hidden
          -Wno-deprecated-declarations -Wno-deprecated-gpu-targets
          -isystem "${PAGEQUILT_HIP_INCLUDE_DIR}" -isystem "${PAGEQUILT_HIP_CUDA_INCLUDE_DIR}"
          -I "${PROJECT_SOURCE_DIR}/core/include" -MD -MF "${object}.d"
          -c "${CMAKE_CURRENT_SOURCE_DIR}/platform_nvidia.cu" -o "${object}"
  DEPENDS platform_nvidia.cu DEPFILE "${object}.d" VERBATIM)
target_compile_definitions(pagequilt_hip_headers INTERFACE __HIP_PLATFORM_NVIDIA__)
target_include_directories(pagequilt_hip_headers SYSTEM INTERFACE "${PAGEQUILT_HIP_CUDA_INCLUDE_DIR}")
target_sources(pagequilt_hip PRIVATE "${object}" ../cuda/vendor_library.cpp)
target_link_libraries(pagequilt_hip PRIVATE "${PAGEQUILT_HIP_CUDART}" Threads::Threads rt)
target_link_options(pagequilt_hip PRIVATE LINKER:--exclude-libs,ALL)
