#include "support/config.hpp"

#include <pagequilt/error.hpp>
#include <pagequilt/units.hpp>

#include <algorithm>
#include <array>
#include <bit>
#include <cmath>
#include <limits>

#include "os/process.hpp"
#include "support/text.hpp"

namespace pagequilt::core {
namespace {

error invalid(const std::string& message) { return {PQ_ERROR_INVALID_ARGUMENT, message}; }

bool is_unlimited(const std::string& word) { return word == "unlimited" || word == "inf"; }

std::optional<bool> as_switch(const std::string& word) {
  if (word == "1" || word == "on" || word == "true" || word == "yes") return true;
  if (word == "0" || word == "off" || word == "false" || word == "no") return false;
  return std::nullopt;
}

template <std::uint8_t pq_pool_options::* Field>
void set_switch(pq_pool_options& options, const std::string& word) {
  const auto value = as_switch(word);
  if (!value) throw invalid(in_quotes(word) + " is neither on nor off");
  options.*Field = *value ? 1 : 0;
}

void set_mode(pq_pool_options& options, const std::string& word) {
  constexpr std::array<std::string_view, 3> names{"auto", "paged", "plain"};
  const auto* found = std::ranges::find(names, word);
  if (found == names.end()) throw invalid(in_quotes(word) + " is not auto, paged or plain");
  options.mode = static_cast<pq_mode>(found - names.begin());
}

void set_limit(pq_pool_options& options, const std::string& word) {
  options.limit_bytes = is_unlimited(word) || word == "none" ? PQ_NO_LIMIT : read_size(word);
}

void set_slack(pq_pool_options& options, const std::string& word) {
  std::string_view digits = word;
  if (digits.ends_with('%')) digits.remove_suffix(1);
  const auto percent =
      is_unlimited(word) ? std::numeric_limits<double>::infinity() : read_number(trimmed(digits));
  if (!percent) throw invalid(in_quotes(word) + " is neither a percentage nor 'unlimited'");
  options.slack_percent = *percent;
}

void set_page_size(pq_pool_options& options, const std::string& word) {
  options.page_bytes = word == "auto" ? 0 : read_size(word);
}

void set_patience(pq_pool_options& options, const std::string& word) {
  const double value = read_number(word).value_or(-1);
  if (value < 0 || value > UINT32_MAX || value != std::floor(value)) {
    throw invalid(in_quotes(word) + " is not a whole number of milliseconds");
  }
  options.patience_ms = static_cast<std::uint32_t>(value);
}

struct pool_key {
  std::string_view name;
  void (*set)(pq_pool_options&, const std::string&);
};

constexpr std::array pool_keys{
    pool_key{"mode", set_mode},
    pool_key{"limit", set_limit},
    pool_key{"slack", set_slack},
    pool_key{"page_size", set_page_size},
    pool_key{"patience_ms", set_patience},
    pool_key{"moves", set_switch<&pq_pool_options::moves>},
    pool_key{"stream_waits", set_switch<&pq_pool_options::stream_waits>},
    pool_key{"rdma", set_switch<&pq_pool_options::rdma>},
    pool_key{"exportable", set_switch<&pq_pool_options::exportable>},
};

error unknown_option(const std::string& key) {
  std::string known = "backend";
  for (const pool_key& each : pool_keys) known += ", " + std::string(each.name);
  return invalid("unknown option " + in_quotes(key) + "; the options are " + known);
}

void apply_one(config& to, std::string_view item) {
  const std::size_t split = item.find_first_of("=:");
  const std::string key = lower_case(trimmed(item.substr(0, split)));
  const auto* known = std::ranges::find(pool_keys, key, &pool_key::name);
  const bool for_backend = key.find('.') != std::string::npos;
  if (known == pool_keys.end() && key != "backend" && !for_backend) throw unknown_option(key);
  const std::string_view value = split == std::string::npos ? "" : trimmed(item.substr(split + 1));
  if (value.empty()) throw invalid("option " + in_quotes(key) + " has no value; write key=value");
  const std::string word = lower_case(value);
  try {
    if (key == "backend") {
      to.backend = value;
    } else if (for_backend) {
      const auto on = as_switch(word);
      to.backend_settings[key] = on ? static_cast<std::uint64_t>(*on) : read_size(word);
    } else {
      known->set(to.pool, word);
    }
  } catch (const error& why) {
    throw invalid("option " + in_quotes(key) + ": " + why.what());
  }
}

}  // namespace

config::config() : pool(sized<pq_pool_options>()) {
  pool.limit_bytes = PQ_NO_LIMIT;
  pool.slack_percent = 2;
  pool.mode = PQ_MODE_AUTO;
  pool.patience_ms = 5000;
  pool.moves = 1;
  pool.stream_waits = 1;
}

config config::from_environment() {
  config result;
  try {
    result.apply(os::environment("PAGEQUILT_CONF"));
  } catch (const error& why) {
    throw invalid(std::string("PAGEQUILT_CONF: ") + why.what());
  }
  return result;
}

void config::apply(std::string_view text) {
  while (!text.empty()) {
    const std::string_view item = text.substr(0, text.find_first_of(",;"));
    if (!trimmed(item).empty()) apply_one(*this, item);
    text.remove_prefix(std::min(item.size() + 1, text.size()));
  }
  check_options(pool);
}

void check_options(const pq_pool_options& options) {
  // Read as a number: a C caller can store anything in an enum.
  if (std::bit_cast<std::uint32_t>(options.mode) > PQ_MODE_PLAIN) {
    throw invalid("option 'mode' must be auto, paged or plain");
  }
  if (!(options.slack_percent >= 0)) throw invalid("option 'slack' must be 0 or more");
  const std::uint64_t page = options.page_bytes;
  if (page != 0 && (!std::has_single_bit(page) || page < 2 * mib || page > gib)) {
    throw invalid("option 'page_size' must be a power of two from 2 MiB to 1 GiB, not " +
                  size_text(page));
  }
  if (options.exportable != 0 && options.mode == PQ_MODE_PLAIN) {
    throw invalid("option 'exportable' needs paged mode; plain mode exports by pq_export_ipc");
  }
}

}  // namespace pagequilt::core
