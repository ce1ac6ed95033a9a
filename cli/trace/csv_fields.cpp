#include "trace/csv_fields.hpp"

#include <array>
#include <charconv>

namespace pagequilt::cli {
namespace {

using namespace std::string_view_literals;

constexpr auto no_break_space = "\xC2\xA0"sv;
constexpr auto narrow_space = "\xE2\x80\xAF"sv;

void trim(std::string& field) {
  std::string_view kept = field;
  for (std::size_t before = 0; before != kept.size();) {
    before = kept.size();
    for (const std::string_view blank : {" "sv, "\t"sv, no_break_space}) {
      if (kept.starts_with(blank)) kept.remove_prefix(blank.size());
      if (kept.ends_with(blank)) kept.remove_suffix(blank.size());
    }
  }
  if (kept.size() != field.size()) field = std::string(kept);
}

std::optional<std::uint64_t> digits_only(std::string_view text, int base = 10) {
  std::uint64_t value = 0;
  const char* end = text.data() + text.size();
  const auto [stop, failure] = std::from_chars(text.data(), end, value, base);
  return failure == std::errc() && stop == end ? std::optional(value) : std::nullopt;
}

/// Digits in groups of three.
std::optional<std::uint64_t> grouped(std::string_view text, std::string_view separator) {
  const std::size_t first = text.find(separator);
  if (first == 0 || first > 3 || text[0] == '0') return std::nullopt;
  std::string digits(text.substr(0, first));
  for (text.remove_prefix(first); !text.empty(); text.remove_prefix(separator.size() + 3)) {
    if (!text.starts_with(separator) || text.size() < separator.size() + 3) return std::nullopt;
    digits += text.substr(separator.size(), 3);
  }
  return digits_only(digits);
}

/// "5.24288000e+08", but only if every digit is written out: a spreadsheet rounds the others away.
std::optional<std::uint64_t> scientific(std::string_view text, std::size_t marker) {
  std::string_view power = text.substr(marker + 1);
  if (power.starts_with('+')) power.remove_prefix(1);
  const auto exponent = digits_only(power);
  if (!exponent || marker < 2 || (text[1] != '.' && text[1] != ',')) return std::nullopt;
  const std::string_view decimals = text.substr(2, marker - 2);
  if (*exponent > decimals.size() ||
      decimals.find_first_not_of('0', *exponent) != std::string_view::npos) {
    return std::nullopt;
  }
  return digits_only(std::string(1, text[0]).append(decimals.substr(0, *exponent)));
}

}  // namespace

bool split_row(std::string_view row, char delimiter, std::vector<std::string>& fields) {
  fields.assign(1, {});
  bool quoted = false;
  for (const char c : row) {
    if (c == '"') {
      quoted = !quoted;  // No field that a trace needs holds a quote, so "" may just vanish.
    } else if (c == delimiter && !quoted) {
      fields.emplace_back();
    } else {
      fields.back() += c >= 'A' && c <= 'Z' ? static_cast<char>(c - 'A' + 'a') : c;
    }
  }
  for (std::string& field : fields) trim(field);
  return !quoted;
}

std::optional<std::uint64_t> whole_number(std::string_view text, char delimiter) {
  if (const auto plain = digits_only(text)) return plain;
  if (text.starts_with("0x")) return digits_only(text.substr(2), 16);
  if (const std::size_t marker = text.find('e'); marker != std::string_view::npos) {
    return scientific(text, marker);
  }
  for (const std::string_view zeros : {".0"sv, ".00"sv, ",0"sv, ",00"sv}) {
    if (!text.ends_with(zeros)) continue;
    text.remove_suffix(zeros.size());
    if (const auto plain = digits_only(text)) return plain;
    break;
  }
  // With one mark, three zeros may be decimals, except for a comma where commas split fields.
  const bool one_mark = text.find_first_of(".,") == text.find_last_of(".,");
  if (one_mark && (text.ends_with(".000") || (text.ends_with(",000") && delimiter != ','))) {
    return std::nullopt;
  }
  for (const std::string_view mark :
       {","sv, "."sv, " "sv, "'"sv, "_"sv, no_break_space, narrow_space}) {
    // Where commas split fields, a lone point is a decimal point.
    if (mark == "." && one_mark && delimiter == ',') continue;
    if (const auto value = grouped(text, mark)) return value;
  }
  return std::nullopt;
}

}  // namespace pagequilt::cli
