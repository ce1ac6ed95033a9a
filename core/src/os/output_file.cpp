#include "os/output_file.hpp"

#include <fcntl.h>
#include <sys/resource.h>
#include <unistd.h>
#include <pagequilt/error.hpp>

#include <cerrno>
#include <filesystem>
#include <system_error>
#include <tuple>

namespace pagequilt::core::os {

output_file::output_file(const std::string& path) {
  const std::string extension = std::filesystem::path(path).extension();
  const std::string stem = path.substr(0, path.size() - extension.size());
  for (int number = 0; descriptor_ < 0; ++number) {
    const std::string name =
        stem + "." + std::to_string(getpid()) + "." + std::to_string(number) + extension;
    descriptor_ = open(name.c_str(), O_WRONLY | O_CREAT | O_EXCL | O_CLOEXEC, 0666);
    if (descriptor_ < 0 && errno != EEXIST) {
      throw error(PQ_ERROR_IO,
                  "cannot create " + name + ": " + std::generic_category().message(errno));
    }
  }
}

output_file::~output_file() { close(descriptor_); }

bool output_file::append(std::string_view piece) noexcept {
  // Passing this limit would end the process with a signal.
  if (rlimit most{}; getrlimit(RLIMIT_FSIZE, &most) == 0 && bytes_ + piece.size() > most.rlim_cur)
    return false;
  for (std::size_t done = 0; done < piece.size();) {
    const ssize_t written = pwrite(descriptor_, piece.data() + done, piece.size() - done,
                                   static_cast<off_t>(bytes_ + done));
    if (written < 0 && errno == EINTR) continue;
    if (written <= 0) {
      std::ignore = ftruncate(descriptor_, static_cast<off_t>(bytes_));
      return false;
    }
    done += written;
  }
  bytes_ += piece.size();
  return true;
}

}  // namespace pagequilt::core::os
