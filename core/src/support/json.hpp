// Writes a flat JSON object. A library for this would be the only thing that building ours needs.
#pragma once

#include <string>
#include <string_view>

namespace pagequilt::core {

/// In quotes. Bytes that are not UTF-8 become U+FFFD.
std::string json_text(std::string_view text);

class json_object {
 public:
  /// `value` is JSON already.
  void add(std::string_view key, const std::string& value) {
    members_.append(members_ == "{" ? "" : ",").append(json_text(key)).append(":").append(value);
  }
  [[nodiscard]] std::string text() const { return members_ + "}"; }

 private:
  std::string members_ = "{";
};

}  // namespace pagequilt::core
