// Numbers to and from text, whatever the locale.
#pragma once

#include <cstdint>
#include <optional>
#include <span>
#include <string>
#include <string_view>
#include <vector>

namespace pagequilt::core {

std::string_view trimmed(std::string_view text);
/// The trimmed items between any of the separators, without the empty ones.
std::vector<std::string_view> split(std::string_view text, std::string_view separators);
std::string lower_case(std::string_view text);
/// In quotes, and cut short if it is long.
std::string in_quotes(std::string_view text);

/// A finite decimal number that fills the text.
std::optional<double> read_number(std::string_view text);
/// See pq_parse_size. Throws on bad input.
std::uint64_t read_size(std::string_view text);
std::string size_text(std::uint64_t bytes);
std::string address_text(const void* address);

/// The text in a C struct's field, which need not be terminated.
std::string read_field(std::span<const char> field);
/// Cuts the text to fit, and terminates it.
void write_field(std::span<char> field, std::string_view text);

}  // namespace pagequilt::core
