#include "trace/csv_trace.hpp"

#include <fmt/format.h>

#include <algorithm>
#include <string_view>

#include "trace/csv_fields.hpp"

namespace pagequilt::cli {
namespace {

constexpr std::array<std::string_view, 4> column_names{"op", "id", "bytes", "stream"};
constexpr std::uint64_t largest_block = std::uint64_t{1} << 48;

/// Safe to print: short, and without control characters.
std::string shown(const std::string& text) {
  constexpr std::size_t longest = 40;
  std::string safe = text.substr(0, longest);
  std::ranges::replace_if(safe, [](unsigned char c) { return c < ' ' || c == 0x7F; }, '?');
  return fmt::format("'{}{}'", safe, text.size() > longest ? "..." : "");
}

}  // namespace

csv_trace::csv_trace(const std::string& path) : lines_(path) { find_header(); }

bool csv_trace::take_header() {
  const auto times = [&](std::string_view name) { return std::ranges::count(fields_, name); };
  if (std::ranges::count_if(column_names, times) < 3) return false;
  for (std::size_t which = 0; which < column_names.size(); ++which) {
    const std::string_view name = column_names.at(which);
    if (times(name) != 1) {
      throw lines_.error(
          fmt::format("the header has {} '{}' column; it needs op, id, bytes and "
                      "stream, once each",
                      times(name) == 0 ? "no" : "more than one", name));
    }
    positions_.at(which) = std::ranges::find(fields_, name) - fields_.begin();
  }
  header_ = fields_;
  return true;
}

void csv_trace::find_header() {
  while (lines_.line_number() < most_lines_before_header && lines_.next(line_)) {
    for (const char delimiter : {',', ';', '\t', '|'}) {
      delimiter_ = delimiter;
      if (!split_row(line_, delimiter, fields_)) continue;
      if (take_header()) return;
      if (fields_.size() >= column_names.size() && std::ranges::count(fields_, "alloc") != 0) {
        throw lines_.error("an operation comes before the header; start with op,id,bytes,stream");
      }
    }
  }
  throw lines_.error(lines_.line_number() == 1
                         ? "the file is empty"
                         : "no header so far; a trace needs the columns op, id, bytes and stream");
}

bad_input csv_trace::row_error(const std::string& message) const {
  return lines_.error(lines_.unterminated() ? message + "; the file may be truncated" : message);
}

bool csv_trace::next_row() {
  while (lines_.next(line_)) {
    if (line_.starts_with('#')) continue;
    if (!split_row(line_, delimiter_, fields_)) throw row_error("a quote is never closed");
    if (fields_ == header_ || std::ranges::all_of(fields_, &std::string::empty)) continue;
    while (fields_.size() > header_.size() && fields_.back().empty()) fields_.pop_back();
    if (fields_.size() > header_.size() || fields_.size() <= std::ranges::max(positions_)) {
      throw row_error(fmt::format("the row has {} fields, and the header has {}", fields_.size(),
                                  header_.size()));
    }
    return true;
  }
  return false;
}

const std::string& csv_trace::field(column which) const { return fields_[positions_.at(which)]; }

std::uint64_t csv_trace::number(column which) const {
  if (const auto value = whole_number(field(which), delimiter_)) return *value;
  if (field(which).empty()) throw row_error(fmt::format("'{}' is empty", column_names.at(which)));
  throw row_error(fmt::format("'{}' is {}; write a whole number below 2^64, in plain digits",
                              column_names.at(which), shown(field(which))));
}

std::uint32_t csv_trace::stream_index() {
  const auto found = streams_.try_emplace(number(stream), streams_.size()).first;
  if (streams_.size() > most_streams) {
    throw lines_.error(
        fmt::format("the trace uses more than the limit of {} streams", most_streams));
  }
  return found->second;
}

operation csv_trace::read_allocation(std::uint64_t block) {
  const std::uint64_t size = number(bytes);
  if (size > largest_block) {
    throw row_error(fmt::format("{} bytes is more than the largest request, 256 TiB", size));
  }
  const std::size_t slot = spare_slots_.empty() ? live_.size() : spare_slots_.back();
  const auto [at, added] = live_.try_emplace(block, live_block{slot, size, lines_.line_number()});
  if (!added) {
    throw row_error(
        fmt::format("id {} is allocated again, but is live since line {}", block, at->second.line));
  }
  if (!spare_slots_.empty()) spare_slots_.pop_back();
  return {true, stream_index(), slot, size, lines_.line_number()};
}

operation csv_trace::read_free(std::uint64_t block) {
  const auto found = live_.find(block);
  if (found == live_.end()) {
    throw row_error(
        fmt::format("id {} is freed, but was never allocated or has been freed already", block));
  }
  const live_block freed = found->second;
  const std::uint64_t stated = field(bytes).empty() ? 0 : number(bytes);
  if (stated != 0 && stated != freed.bytes) {
    throw row_error(fmt::format("id {} is freed with {} bytes, but line {} allocated {}", block,
                                stated, freed.line, freed.bytes));
  }
  live_.erase(found);
  spare_slots_.push_back(freed.slot);
  return {false, stream_index(), freed.slot, freed.bytes, lines_.line_number()};
}

std::optional<operation> csv_trace::next() {
  if (!next_row()) {
    if (streams_.empty()) throw lines_.error("the trace ends without a single operation");
    return std::nullopt;
  }
  if (field(op) == "alloc") return read_allocation(number(id));
  if (field(op) == "free") return read_free(number(id));
  throw row_error(fmt::format("'op' is {}; it must be alloc or free", shown(field(op))));
}

}  // namespace pagequilt::cli
