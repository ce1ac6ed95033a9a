// One row of CSV, and its numbers, as people and spreadsheets write them.
#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

namespace pagequilt::cli {

/// Splits a row into unquoted, trimmed, lower-case fields. False if a quote is never closed.
bool split_row(std::string_view row, char delimiter, std::vector<std::string>& fields);

/// Reads "1024", "0x400", "1024.0", "1 048 576" and the like. Nothing for text that is no whole
/// number, that could be read in two ways ("1.000"), or that may have lost digits ("5.24e+08").
std::optional<std::uint64_t> whole_number(std::string_view text, char delimiter);

}  // namespace pagequilt::cli
