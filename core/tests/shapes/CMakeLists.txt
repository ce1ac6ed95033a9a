add_executable(replay_timed replay_timed.cpp timed_device.cpp ../calls/steady_host.cpp)
target_link_libraries(replay_timed PRIVATE pagequilt_replay nlohmann_json::nlohmann_json)
target_compile_options(replay_timed PRIVATE -O1)
add_test(NAME shapes COMMAND python3 ${CMAKE_CURRENT_SOURCE_DIR}/shapes_test.py)
set_property(TEST shapes PROPERTY ENVIRONMENT
  REPLAY_TIMED=$<TARGET_FILE:replay_timed> PAGEQUILT=$<TARGET_FILE:pagequilt_cli>
  PYTHONPATH=${PROJECT_SOURCE_DIR}/bench/traces)
