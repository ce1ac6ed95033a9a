#include "trace/line_reader.hpp"

#include <fmt/format.h>
#include <unistd.h>

#include <cerrno>
#include <cstring>
#include <filesystem>
#include <string_view>
#include <utility>

namespace pagequilt::cli {
namespace {

void append_utf8(std::string& text, unsigned unit) {
  const auto tail = [&](unsigned shift) {
    text += static_cast<char>(0x80 | (unit >> shift & 0x3F));
  };
  if (unit < 0x800) {
    text += static_cast<char>(0xC0 | unit >> 6);
  } else {
    text += static_cast<char>(0xE0 | unit >> 12);
    tail(6);
  }
  tail(0);
}

}  // namespace

line_reader::line_reader(std::string path)
    : path_(std::move(path)), file_(nullptr, &gzclose), buffer_(std::size_t{1} << 16) {
  std::error_code failure;
  if (std::filesystem::is_directory(path_, failure)) {
    throw bad_input(fmt::format("{} is a folder, not a trace", path_));
  }
  file_.reset(path_ == "-" ? gzdopen(dup(STDIN_FILENO), "rb") : gzopen(path_.c_str(), "rb"));
  if (!file_) throw bad_input(fmt::format("cannot open {}: {}", path_, std::strerror(errno)));
  const std::uintmax_t bytes = std::filesystem::file_size(path_, failure);
  file_bytes_ = failure ? 0 : bytes;
}

bad_input line_reader::error(const std::string& message) const {
  if (line_number_ == 0) return bad_input{fmt::format("{}: {}", path_, message)};
  return bad_input{fmt::format("{}, line {}: {}", path_, line_number_, message)};
}

std::optional<double> line_reader::progress() const {
  if (file_bytes_ == 0) return std::nullopt;
  return static_cast<double>(gzoffset(file_.get())) / static_cast<double>(file_bytes_);
}

bool line_reader::refill() {
  const int count = gzread(file_.get(), buffer_.data(), static_cast<unsigned>(buffer_.size()));
  position_ = 0;
  filled_ = count > 0 ? static_cast<std::size_t>(count) : 0;
  if (count > 0) return true;
  int code = Z_OK;
  gzerror(file_.get(), &code);
  if (code == Z_OK) return false;
  if (code == Z_ERRNO) throw error(fmt::format("cannot read on: {}", std::strerror(errno)));
  throw error(code == Z_BUF_ERROR ? "the gzip data stops here; the file is truncated"
                                  : "the gzip data is damaged near here");
}

bool line_reader::starts_with(std::string_view bytes) {
  if (filled_ == 0) refill();
  return std::string_view(reinterpret_cast<const char*>(buffer_.data()), filled_)
      .starts_with(bytes);
}

int line_reader::next_unit() {
  const int first = next_byte();
  if (encoding_ == encoding::utf8 || first == end_of_file) return first;
  const int second = next_byte();
  if (second == end_of_file) throw error("the file stops inside a character; it is truncated");
  return encoding_ == encoding::utf16_little ? first | second << 8 : first << 8 | second;
}

void line_reader::skip_byte_order_mark() {
  if (starts_with("\xEF\xBB\xBF")) {
    position_ = 3;
  } else if (starts_with("\xFF\xFE") || starts_with("\xFE\xFF")) {
    encoding_ = buffer_[0] == 0xFF ? encoding::utf16_little : encoding::utf16_big;
    position_ = 2;
  }
}

bool line_reader::next(std::string& line) {
  line.clear();
  if (++line_number_ == 1) skip_byte_order_mark();
  int unit = next_unit();
  if (std::exchange(after_carriage_return_, false) && unit == '\n') unit = next_unit();
  if (unit == end_of_file) return false;
  for (; unit != '\n' && unit != '\r' && unit != end_of_file; unit = next_unit()) {
    if (unit == 0)
      throw error("this is binary data, not a CSV trace, an RMM log or a PyTorch snapshot");
    if (line.size() >= longest_line) throw error("the line is longer than the limit of 64 KiB");
    if (unit < 0x80 || encoding_ == encoding::utf8) {
      line += static_cast<char>(unit);
    } else {
      append_utf8(line, static_cast<unsigned>(unit));
    }
  }
  after_carriage_return_ = unit == '\r';
  unterminated_ = unit == end_of_file;
  return true;
}

}  // namespace pagequilt::cli
