#include "diagnosis/report_forms.hpp"

#include <pagequilt/error.hpp>

#include <array>
#include <bit>
#include <nlohmann/json.hpp>

#include "support/text.hpp"

namespace pagequilt::core {
namespace {

using json = nlohmann::ordered_json;

struct attempt {
  const char* key;
  const char* words;
};

/// By the bit of each PQ_TRIED_ flag.
constexpr std::array attempts{
    attempt{"moving_pages", "moving idle pages"},
    attempt{"stream_waits", "waiting for other streams"},
    attempt{"new_memory", "new memory"},
    attempt{"releasing", "releasing idle memory"},
    attempt{"caches", "the streams' caches"},
    attempt{"other_page_size", "the other page size"},
    attempt{"plain", "a plain allocation"},
    attempt{"pending_frees", "polling pending frees"},
    attempt{"pressure_callback", "the pressure callback"},
};
static_assert(PQ_TRIED_PRESSURE_CALLBACK == 1 << (attempts.size() - 1));

std::string figure_text(const pq_figure& figure) {
  return figure.known != 0 ? size_text(figure.value) : "unknown";
}

json figure_json(const pq_figure& figure) {
  return figure.known != 0 ? json(figure.value) : json();
}

}  // namespace

const char* cause_name(pq_oom_cause cause) {
  constexpr std::array names{"unknown",       "limit",         "device_full", "driver_refused",
                             "fragmentation", "pending_frees", "graph_pools", "address_space"};
  static_assert(names.size() == PQ_OOM_ADDRESS_SPACE + 1);
  const auto index = std::bit_cast<std::uint32_t>(cause);
  return names[index < names.size() ? index : 0];
}

std::string report_text(const pq_oom_report& report) {
  std::string text =
      "out of memory (" + std::string(cause_name(report.cause)) +
      "): " + size_text(report.requested_bytes) + " requested on " +
      (report.simulated != 0 ? "simulated " : "") + "device " + std::to_string(report.device) +
      ".\n  The pool holds " + size_text(report.held_bytes) + ": " + size_text(report.live_bytes) +
      " live, " + size_text(report.idle_bytes) + " idle (" + size_text(report.pending_bytes) +
      " of it pending), " + size_text(report.graph_pool_bytes) +
      " in graph pools. Largest free block: " + size_text(report.largest_free_bytes) +
      ".\n  The driver reports " + figure_text(report.driver_free_bytes) + " free of " +
      figure_text(report.driver_total_bytes) +
      ". Outside this pool: " + figure_text(report.outside_bytes) +
      ". This process in all: " + figure_text(report.process_bytes) + ".";
  if (const std::string call = read_field(report.failing_call); !call.empty()) {
    text += "\n  " + describe({report.failing_status, report.vendor_code, call.c_str()}) + ".";
  }
  std::string tried;
  for (std::size_t bit = 0; bit < attempts.size(); ++bit) {
    if ((report.tried >> bit & 1) != 0)
      tried.append(tried.empty() ? "" : ", ").append(attempts[bit].words);
  }
  if (!tried.empty()) text += "\n  Tried: " + tried + ".";
  return text + "\n  " + read_field(report.advice);
}

std::string report_json(const pq_oom_report& report) {
  json out;
  out["format_version"] = 1;
  out["cause"] = cause_name(report.cause);
  out["device"] = report.device;
  out["simulated"] = report.simulated != 0;
  out["requested_bytes"] = report.requested_bytes;
  out["live_bytes"] = report.live_bytes;
  out["held_bytes"] = report.held_bytes;
  out["idle_bytes"] = report.idle_bytes;
  out["pending_bytes"] = report.pending_bytes;
  out["graph_pool_bytes"] = report.graph_pool_bytes;
  out["limit_bytes"] = report.limit_bytes != PQ_NO_LIMIT ? json(report.limit_bytes) : json();
  out["largest_free_bytes"] = report.largest_free_bytes;
  out["pinned_bytes"] = report.pinned_bytes;
  out["driver_free_bytes"] = figure_json(report.driver_free_bytes);
  out["driver_total_bytes"] = figure_json(report.driver_total_bytes);
  out["outside_bytes"] = figure_json(report.outside_bytes);
  out["process_bytes"] = figure_json(report.process_bytes);
  const std::string call = read_field(report.failing_call);
  out["failing_call"] = call.empty() ? json() : json(call);
  out["vendor_code"] = report.vendor_code;
  json& tried = out["tried"] = json::array();
  for (std::size_t bit = 0; bit < attempts.size(); ++bit) {
    if ((report.tried >> bit & 1) != 0) tried.push_back(attempts[bit].key);
  }
  out["advice"] = read_field(report.advice);
  return out.dump(-1, ' ', false, json::error_handler_t::replace);
}

}  // namespace pagequilt::core
