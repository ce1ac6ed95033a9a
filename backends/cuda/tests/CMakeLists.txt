pagequilt_add_test(kernel_tests
  SOURCES kernels_test.cu overrun_test.cu runtime_test.cu
  LIBRARIES pagequilt::pagequilt pagequilt_test_support ${CMAKE_DL_LIBS})
