#include "os/input_file.hpp"

#include <fcntl.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <unistd.h>
#include <pagequilt/error.hpp>

#include <cerrno>
#include <system_error>
#include <utility>

#include "os/host.hpp"
#include "support/arithmetic.hpp"

namespace pagequilt::core::os {
namespace {

std::string last_os_error() { return std::generic_category().message(errno); }

}  // namespace

input_file::input_file(std::string path, std::uint64_t first_offset) : path_(std::move(path)) {
  // Without O_NONBLOCK, opening a named pipe would wait for a writer.
  buffered_ = open(path_.c_str(), O_RDONLY | O_CLOEXEC | O_NONBLOCK);
  if (buffered_ < 0) fail(first_offset, last_os_error());
  struct stat facts{};
  if (fstat(buffered_, &facts) != 0 || !S_ISREG(facts.st_mode)) {
    close(buffered_);
    fail(first_offset, "it is not a regular file");
  }
  size_ = static_cast<std::uint64_t>(facts.st_size);
}

input_file::~input_file() {
  close(buffered_);
  if (direct_ >= 0) close(direct_);
}

void input_file::fail(std::uint64_t offset, const std::string& why) const {
  throw error(PQ_ERROR_IO,
              "cannot read " + path_ + " at offset " + std::to_string(offset) + ": " + why);
}

void input_file::require(std::uint64_t offset, std::uint64_t bytes) const {
  if (offset <= size_ && bytes <= size_ - offset) return;
  fail(offset, std::to_string(bytes) + " bytes were asked for, but the file has only " +
                   std::to_string(size_) + " in all");
}

bool input_file::cached(std::uint64_t offset, std::uint64_t bytes) const {
  constexpr std::uint64_t samples = 32;
  const std::uint64_t page = page_bytes();
  const std::uint64_t length = bytes + offset % page;
  void* view = mmap(nullptr, length, PROT_READ, MAP_SHARED, buffered_,
                    static_cast<off_t>(round_down(offset, page)));
  if (view == MAP_FAILED) return true;
  std::uint64_t resident = 0;
  for (std::uint64_t i = 0; i < samples; ++i) {
    unsigned char state = 0;
    mincore(static_cast<char*>(view) + round_down(length / samples * i, page), 1, &state);
    resident += state & 1U;
  }
  munmap(view, length);
  return resident >= samples / 2;
}

void input_file::prefer_direct() {
  // By descriptor, so that it is the same file even if the path has been replaced meanwhile.
  const std::string same_file = "/proc/self/fd/" + std::to_string(buffered_);
  direct_ = open(same_file.c_str(), O_RDONLY | O_CLOEXEC | O_DIRECT);
  use_direct_ = direct_ >= 0;
}

std::span<std::byte> input_file::read(std::byte* buffer, std::uint64_t offset, std::size_t bytes) {
  const std::uint64_t base = round_down(offset, block_bytes);
  const std::uint64_t end = offset + bytes;
  std::uint64_t at = offset;
  if (use_direct_) {
    const ssize_t count =
        pread(direct_, buffer, round_up(end, block_bytes) - base, static_cast<off_t>(base));
    // Whatever a direct read leaves undone, buffered reads finish or explain.
    if (count < 0 && errno != EINTR) use_direct_ = false;
    if (count > 0) at = std::max(at, base + static_cast<std::uint64_t>(count));
  }
  while (at < end) {
    const ssize_t count = pread(buffered_, buffer + (at - base), end - at, static_cast<off_t>(at));
    if (count == 0) fail(at, "the file ends before that; it has shrunk since it was opened");
    if (count < 0 && errno != EINTR) fail(at, last_os_error());
    if (count > 0) at += static_cast<std::uint64_t>(count);
  }
  return {buffer + (offset - base), bytes};
}

}  // namespace pagequilt::core::os
