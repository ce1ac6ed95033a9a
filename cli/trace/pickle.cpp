#include "trace/pickle.hpp"

#include <fmt/format.h>

#include <algorithm>

namespace pagequilt::cli {
namespace {

using kind = pickle::value::kind;

/// By the names that Python's pickletools gives them.
enum opcode : std::uint8_t {
  mark = '(',
  stop = '.',
  none = 'N',
  binint = 'J',
  binint1 = 'K',
  binint2 = 'M',
  binfloat = 'G',
  binunicode = 'X',
  empty_list = ']',
  empty_dict = '}',
  empty_tuple = ')',
  tuple = 't',
  append = 'a',
  appends = 'e',
  setitem = 's',
  setitems = 'u',
  binget = 'h',
  long_binget = 'j',
  binput = 'q',
  long_binput = 'r',
  proto = 0x80,
  tuple1 = 0x85,
  tuple2 = 0x86,
  tuple3 = 0x87,
  newtrue = 0x88,
  newfalse = 0x89,
  long1 = 0x8a,
  short_binunicode = 0x8c,
  memoize = 0x94,
  frame = 0x95
};

/// GLOBAL, STACK_GLOBAL, REDUCE, BUILD, INST, OBJ, NEWOBJ, NEWOBJ_EX, the EXTs and the PERSIDs.
constexpr std::string_view calls = "c\x93Rbio\x81\x92\x82\x83\x84PQ";

constexpr const char* too_deep = "it is nested deeper than the limit of 32";

}  // namespace

pickle::pickle(line_reader& file) : file_(file) {
  for (unsigned code = next_byte(); code != stop; code = next_byte()) {
    if (read_memo(code) || read_scalar(code) || read_container(code)) continue;
    if (calls.find(static_cast<char>(code)) != std::string_view::npos) {
      throw error("it holds objects or code, and a snapshot is plain data; nothing in it was run");
    }
    throw error(
        fmt::format("it is damaged, or holds data that no snapshot has (code {:#04x})", code));
  }
  if (stack_.size() != 1 || !marks_.empty())
    throw error("it is damaged: it does not end in one value");
  // A gzipped file's checksum comes last.
  if (file_.next_byte() != line_reader::end_of_file) throw error("there is more after its end");
}

bad_input pickle::error(const std::string& what) const {
  return bad_input{fmt::format("{}, byte {}: {}", file_.path(), position_, what)};
}

unsigned pickle::next_byte() {
  if (position_ == most_bytes) throw error("it is larger than the limit of 1 GiB");
  const int byte = file_.next_byte();
  if (byte == line_reader::end_of_file) throw error("it stops here; the file is truncated");
  ++position_;
  return byte;
}

std::uint64_t pickle::next_number(std::uint64_t bytes) {
  std::uint64_t number = 0;
  for (std::uint64_t i = 0; i < bytes; ++i) number |= std::uint64_t{next_byte()} << (8 * i);
  return number;
}

void pickle::push(value added) {
  if (++values_ > most_values) throw error("it has more than the limit of 100 million values");
  stack_.push_back(added);
}

void pickle::push_long(std::uint64_t bytes) {
  const std::uint64_t low = next_number(std::min<std::uint64_t>(bytes, 8));
  bool is_count = bytes == 0 || bytes > 8 || low >> (8 * bytes - 1) == 0;
  for (std::uint64_t i = 8; i < bytes; ++i) is_count = next_byte() == 0 && is_count;
  push(is_count ? value{kind::count, low} : value{});
}

void pickle::push_text(std::uint64_t bytes) {
  if (bytes > longest_text) throw error("a text is longer than the limit of 16 MiB");
  if (texts_.size() == most_containers)
    throw error("it has more than the limit of 20 million texts");
  push({kind::text, texts_.size()});
  std::string& made = texts_.emplace_back();
  while (made.size() < bytes) made += static_cast<char>(next_byte());
}

void pickle::push_container(kind type) {
  if (containers_.size() == most_containers)
    throw error("it has more than the limit of 20 million lists and dicts");
  push({type, containers_.size()});
  containers_.emplace_back();
  depths_.push_back(1);
}

void pickle::require_on_stack(std::size_t count) const {
  if (stack_.size() < count + (marks_.empty() ? 0 : marks_.back()))
    throw error("it is damaged: a value is missing");
}

std::size_t pickle::close_mark() {
  if (marks_.empty()) throw error("it is damaged: a mark is missing");
  const std::size_t count = stack_.size() - marks_.back();
  marks_.pop_back();
  return count;
}

void pickle::fill(kind type, std::size_t count) {
  require_on_stack(count + 1);
  const auto first = stack_.end() - static_cast<std::ptrdiff_t>(count);
  if (first[-1].type != type || (type == kind::dict && count % 2 != 0)) {
    throw error("it is damaged: items do not fit their container");
  }
  std::uint8_t& depth = depths_[first[-1].number];
  for (const value each : std::span(first, count)) {
    if (each.type != kind::list && each.type != kind::dict) continue;
    if (depths_[each.number] == most_nesting) throw error(too_deep);
    depth = std::max<std::uint8_t>(depth, depths_[each.number] + 1);
  }
  auto& contents = containers_[first[-1].number];
  contents.insert(contents.end(), first, stack_.end());
  stack_.erase(first, stack_.end());
}

void pickle::wrap(std::size_t count) {
  require_on_stack(count);
  push_container(kind::list);
  std::rotate(stack_.end() - static_cast<std::ptrdiff_t>(count) - 1, stack_.end() - 1,
              stack_.end());
  fill(kind::list, count);
}

bool pickle::read_scalar(unsigned code) {
  switch (code) {
    case proto:
      next_byte();
      break;
    case frame:
      next_number(8);
      break;
    case binfloat:
      next_number(8);
      [[fallthrough]];
    case none:
    case newtrue:
    case newfalse:
      push({});
      break;
    case binint1:
      push({kind::count, next_number(1)});
      break;
    case binint2:
      push({kind::count, next_number(2)});
      break;
    case binint:
      push_long(4);
      break;
    case long1:
      push_long(next_number(1));
      break;
    case short_binunicode:
      push_text(next_number(1));
      break;
    case binunicode:
      push_text(next_number(4));
      break;
    default:
      return false;
  }
  return true;
}

bool pickle::read_container(unsigned code) {
  switch (code) {
    case mark:
      if (marks_.size() == most_nesting) throw error(too_deep);
      marks_.push_back(stack_.size());
      break;
    case empty_list:
    case empty_tuple:
      push_container(kind::list);
      break;
    case empty_dict:
      push_container(kind::dict);
      break;
    case tuple:
      wrap(close_mark());
      break;
    case tuple1:
    case tuple2:
    case tuple3:
      wrap(code - tuple1 + 1);
      break;
    case append:
      fill(kind::list, 1);
      break;
    case appends:
      fill(kind::list, close_mark());
      break;
    case setitem:
      fill(kind::dict, 2);
      break;
    case setitems:
      fill(kind::dict, close_mark());
      break;
    default:
      return false;
  }
  return true;
}

bool pickle::read_memo(unsigned code) {
  const bool gets = code == binget || code == long_binget;
  if (!gets && code != memoize && code != binput && code != long_binput) return false;
  const std::uint64_t index =
      code == memoize ? memo_.size() : next_number(code == binget || code == binput ? 1 : 4);
  // Picklers number their entries in turn, and make one for a value at most.
  if (gets ? index >= memo_.size() : index != memo_.size() || index >= values_) {
    throw error("it is damaged: a reference is out of turn");
  }
  if (gets) {
    push(memo_[index]);
  } else {
    require_on_stack(1);
    memo_.push_back(stack_.back());
  }
  return true;
}

std::string_view pickle::text(value of) const {
  return of.type == kind::text ? std::string_view(texts_[of.number]) : "";
}

std::span<const pickle::value> pickle::items(value list) const {
  if (list.type != kind::list) return {};
  return containers_[list.number];
}

pickle::value pickle::member(value dict, std::string_view key) const {
  if (dict.type != kind::dict) return {};
  const auto& contents = containers_[dict.number];
  for (std::size_t i = 0; i < std::min<std::size_t>(contents.size(), 128); i += 2) {
    if (text(contents[i]) == key) return contents[i + 1];
  }
  return {};
}

}  // namespace pagequilt::cli
