#include "support/text.hpp"

#include <pagequilt/error.hpp>

#include <algorithm>
#include <array>
#include <charconv>
#include <cmath>

#include "support/arithmetic.hpp"
#include "support/invalid.hpp"

namespace pagequilt::core {
namespace {

/// The bytes in one "gib", "g", "gb" and so on.
std::optional<std::uint64_t> unit_bytes(std::string_view unit) {
  if (unit.empty() || unit == "b" || unit == "byte" || unit == "bytes") return 1;
  const std::size_t power = std::string_view("kmgtp").find(unit[0]);
  const std::string_view rest = unit.substr(1);
  if (power == std::string_view::npos) return std::nullopt;
  if (!rest.empty() && rest != "i" && rest != "ib" && rest != "b") return std::nullopt;
  std::uint64_t bytes = 1;
  for (std::size_t i = 0; i <= power; ++i) bytes *= rest == "b" ? 1000 : 1024;
  return bytes;
}

}  // namespace

std::string_view trimmed(std::string_view text) {
  constexpr std::string_view blanks = " \t\r\n";
  const std::size_t first = text.find_first_not_of(blanks);
  if (first == std::string_view::npos) return {};
  return text.substr(first, text.find_last_not_of(blanks) - first + 1);
}

std::vector<std::string_view> split(std::string_view text, std::string_view separators) {
  std::vector<std::string_view> items;
  while (!text.empty()) {
    const std::string_view item = text.substr(0, text.find_first_of(separators));
    if (!trimmed(item).empty()) items.push_back(trimmed(item));
    text.remove_prefix(std::min(item.size() + 1, text.size()));
  }
  return items;
}

std::string lower_case(std::string_view text) {
  std::string lower(text);
  for (char& c : lower) {
    if (c >= 'A' && c <= 'Z') c = static_cast<char>(c - 'A' + 'a');
  }
  return lower;
}

std::string in_quotes(std::string_view text) {
  constexpr std::size_t longest = 200;
  return std::string(1, '\'')
      .append(text.substr(0, longest))
      .append(text.size() > longest ? "...'" : "'");
}

std::optional<double> read_number(std::string_view text) {
  double value = 0;
  const char* end = text.data() + text.size();
  const auto [stop, failure] = std::from_chars(text.data(), end, value);
  if (failure != std::errc() || stop != end || !std::isfinite(value)) return std::nullopt;
  return value;
}

std::uint64_t read_size(std::string_view text) {
  const auto bad = [&](const char* why) { return invalid(in_quotes(text) + why); };
  const std::string lower = lower_case(trimmed(text));
  const std::string_view digits =
      std::string_view(lower).substr(0, lower.find_first_not_of("0123456789."));
  const auto unit = unit_bytes(trimmed(std::string_view(lower).substr(digits.size())));
  const auto value = read_number(digits);
  if (!unit || !value) throw bad(" is not a size; write 4096, 512MiB, 2G or 1.5GB");

  const std::size_t point = std::min(digits.find('.'), digits.size());
  std::uint64_t whole = 0;
  const bool too_long = std::from_chars(digits.data(), digits.data() + point, whole).ec ==
                        std::errc::result_out_of_range;
  const double fraction = read_number(digits.substr(point)).value_or(0);
  if (*unit == 1 && fraction != 0) throw bad(" is not a whole number of bytes");
  const auto part = static_cast<std::uint64_t>(std::round(fraction * static_cast<double>(*unit)));
  std::uint64_t bytes = 0;
  if (too_long || __builtin_mul_overflow(whole, *unit, &bytes) ||
      __builtin_add_overflow(bytes, part, &bytes)) {
    throw bad(" is too large: a size must fit in 64 bits");
  }
  return bytes;
}

std::string size_text(std::uint64_t bytes) {
  if (bytes < 1024) return std::to_string(bytes) + " B";
  constexpr std::array units{" KiB", " MiB", " GiB", " TiB", " PiB", " EiB"};
  double value = static_cast<double>(bytes) / 1024;
  std::size_t unit = 0;
  for (; value >= 1024; ++unit) value /= 1024;
  std::array<char, 16> text{};
  const auto written = std::to_chars(text.begin(), text.end(), value, std::chars_format::fixed, 2);
  return std::string(text.data(), written.ptr) + units.at(unit);
}

std::string read_field(std::span<const char> field) {
  return {field.begin(), std::ranges::find(field, '\0')};
}

void write_field(std::span<char> field, std::string_view text) {
  field[text.copy(field.data(), field.size() - 1)] = '\0';
}

std::string address_text(const void* address) {
  std::array<char, 16> text{};
  const auto written = std::to_chars(text.begin(), text.end(), address_of(address), 16);
  return "0x" + std::string(text.data(), written.ptr);
}

}  // namespace pagequilt::core
