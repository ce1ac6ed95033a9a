// Runs the pagequilt command as a user does.
#pragma once

#include <fmt/format.h>
#include <gmock/gmock.h>
#include <sys/wait.h>

#include <cstdlib>
#include <nlohmann/json.hpp>

#include "files.hpp"

namespace pagequilt::test {

using ::testing::HasSubstr;

struct finished {
  int status;
  std::string output;
  std::string errors;

  [[nodiscard]] nlohmann::json json() const { return nlohmann::json::parse(output); }
};

inline finished run(const std::string& arguments, const std::string& environment = "") {
  const scratch_file output("");
  const scratch_file errors("");
  const int status =
      std::system(fmt::format("{} '{}' {} >'{}' 2>'{}'", environment, PAGEQUILT_COMMAND, arguments,
                              output.path(), errors.path())
                      .c_str());
  return {WIFEXITED(status) ? WEXITSTATUS(status) : -1, contents_of(output.path()),
          contents_of(errors.path())};
}

}  // namespace pagequilt::test
