add_executable(hip_tests hip_test.cpp)
target_compile_options(hip_tests PRIVATE -O0)
target_link_libraries(hip_tests PRIVATE stand_in_hip pagequilt_hip_headers pagequilt::pagequilt
                      pagequilt_test_support GTest::gmock GTest::gtest_main)
foreach(version 60400000 70100000)
  add_test(NAME hip_tests.${version} COMMAND hip_tests --gtest_brief=1)
  set_property(TEST hip_tests.${version} PROPERTY ENVIRONMENT STAND_IN_VERSION=${version})
endforeach()
