// Structs to and from JSON. A record lists its fields once, in a static function `fields`.
#pragma once

#include <pagequilt/error.hpp>

#include <algorithm>
#include <cstdint>
#include <nlohmann/json.hpp>
#include <optional>
#include <string>
#include <type_traits>
#include <vector>

#include "protocol/terms.hpp"

namespace pagequilt::conformance {

using json = nlohmann::ordered_json;

inline error bad_input(const std::string& message) { return {PQ_ERROR_INVALID_ARGUMENT, message}; }

/// Bytes that are not UTF-8 become U+FFFD.
inline std::string to_text(const json& value, int indent = -1) {
  return value.dump(indent, ' ', false, json::error_handler_t::replace);
}

template <class Value>
concept optional_value = requires(Value value) { value.has_value(); };
template <class Value>
concept list_value = std::is_same_v<Value, std::vector<typename Value::value_type>>;

template <class Names>
std::string joined(const Names& names, const std::string& between = ", ") {
  std::string all;
  for (const auto& each : names) all.append(all.empty() ? "" : between).append(each);
  return all;
}

template <class Enum>
Enum named(const std::string& name, const std::string& what) {
  const auto names = names_of(Enum{});
  const auto found = std::ranges::find(names, name);
  if (found == names.end()) {
    throw bad_input(what + " is '" + name.substr(0, 60) + "', and must be one of " + joined(names));
  }
  return static_cast<Enum>(found - names.begin());
}

template <class Value>
json encode(const Value& value) {
  if constexpr (std::is_enum_v<Value>) {
    return name_of(value);
  } else if constexpr (std::is_arithmetic_v<Value> || std::is_same_v<Value, std::string>) {
    return value;
  } else if constexpr (optional_value<Value>) {
    return value ? encode(*value) : json();
  } else if constexpr (list_value<Value>) {
    json list = json::array();
    for (const auto& each : value) list.push_back(encode(each));
    return list;
  } else {
    json object = json::object();
    Value::fields(value, [&](const char* key, const auto& field) { object[key] = encode(field); });
    return object;
  }
}

template <class Value>
Value decode_scalar(const json& from, const std::string& where) {
  const auto require = [&](bool holds, const char* kind) {
    if (!holds) throw bad_input(where + " must be " + kind);
  };
  if constexpr (std::is_same_v<Value, std::string>) {
    require(from.is_string(), "text in quotes");
  } else if constexpr (std::is_same_v<Value, bool>) {
    require(from.is_boolean(), "true or false");
  } else if constexpr (std::is_floating_point_v<Value>) {
    require(from.is_number(), "a number");
  } else {
    require(from.is_number_integer() && json(from.get<Value>()).dump() == from.dump(),
            "a whole number within its range");
  }
  return from.get<Value>();
}

template <class Value>
void decode(const json& from, Value& to, const std::string& where);

/// Only optional fields may be absent. A record with a member `closed` refuses unknown keys.
template <class Record>
void decode_record(const json& from, Record& to, const std::string& where) {
  if (!from.is_object()) throw bad_input((where.empty() ? "it" : where) + " must be an object");
  const std::string prefix = where.empty() ? "" : where + ".";
  if constexpr (requires { Record::closed; }) {
    std::vector<std::string> keys;
    Record::fields(to, [&](const char* key, const auto&) { keys.emplace_back(key); });
    for (const auto& each : from.items()) {
      if (std::ranges::count(keys, each.key()) != 0) continue;
      throw bad_input(prefix + each.key().substr(0, 60) + " is unknown; the keys are " +
                      joined(keys));
    }
  }
  Record::fields(to, [&]<class Field>(const char* key, Field& field) {
    if (from.contains(key)) {
      decode(from[key], field, prefix + key);
    } else if (!optional_value<Field>) {
      throw bad_input(prefix + key + " is missing");
    }
  });
}

/// Throws bad_input, with the path of the value that is wrong.
template <class Value>
void decode(const json& from, Value& to, const std::string& where) {
  if constexpr (std::is_enum_v<Value>) {
    to = named<Value>(decode_scalar<std::string>(from, where), where);
  } else if constexpr (std::is_arithmetic_v<Value> || std::is_same_v<Value, std::string>) {
    to = decode_scalar<Value>(from, where);
  } else if constexpr (optional_value<Value>) {
    if (!from.is_null()) decode(from, to.emplace(), where);
  } else if constexpr (list_value<Value>) {
    if (!from.is_array()) throw bad_input(where + " must be a list");
    for (const json& each : from) {
      const std::string item = where + "[" + std::to_string(to.size()) + "]";
      decode(each, to.emplace_back(), item);
    }
  } else {
    decode_record(from, to, where);
  }
}

template <class Record>
Record decoded(const json& from) {
  Record made{};
  decode(from, made, "");
  return made;
}

}  // namespace pagequilt::conformance
