#include "stage/stage_command.hpp"

#include <fmt/format.h>

#include "bad_input.hpp"
#include "stage/round_trip.hpp"

namespace pagequilt::cli {
namespace {

using json = nlohmann::ordered_json;

staging_options read_options(const stage_flags& flags) {
  staging_options options;
  if (flags.allow) options.rungs |= staging_options(list_option("rungs", *flags.allow)).rungs;
  if (!flags.min) return options;
  options.min_bytes = parse_size(*flags.min);
  if (options.min_bytes == 0) throw bad_input("--min must be more than 0");
  return options;
}

void report_attempts(outcome& result) {
  const char* label = "attempts";
  for (const pq_staging_attempt& each : staging_attempts()) {
    const char* verdict = each.skipped != 0           ? "skipped"
                          : each.status == PQ_SUCCESS ? "ok"
                                                      : "failed";
    result.fields["attempts"].push_back({{"rung", pq_rung_name(each.rung)},
                                         {"bytes", each.bytes},
                                         {"result", verdict},
                                         {"vendor_code", each.vendor_code},
                                         {"seconds", each.seconds},
                                         {"note", each.note}});
    result.summary +=
        summary_line(std::exchange(label, ""),
                     fmt::format("{:<15}{:>11} {:>8.1f} ms  {}{}{}", pq_rung_name(each.rung),
                                 format_size(each.bytes), each.seconds * 1e3, verdict,
                                 each.note[0] != '\0' ? ": " : "", each.note));
  }
}

void report_buffer(const staging_buffer& staged, outcome& result) {
  const pq_staging_info info = staged.info();
  result.fields.update(json{{"rung", pq_rung_name(info.rung)},
                            {"bytes", info.bytes},
                            {"segments", info.segments},
                            {"contiguous", info.data != nullptr},
                            {"anonymous", info.anonymous != 0},
                            {"direct_io", info.direct_io != 0}});
  result.summary += summary_line(
      "buffer",
      fmt::format("{}, {}, {} segment{}; {}anonymous; {} direct I/O", format_size(info.bytes),
                  pq_rung_name(info.rung), info.segments, info.segments == 1 ? "" : "s",
                  info.anonymous != 0 ? "" : "not ", info.direct_io != 0 ? "takes" : "no"));
}

void verify(const device& on, const staging_buffer& staged, outcome& result) {
  const round_trip_result trip = round_trip(on, staged);
  if (trip.wrong_offset) {
    result.fail(exit_status::failed,
                fmt::format("the byte at offset {} did not survive the trip to the device and back",
                            *trip.wrong_offset));
    return;
  }
  const double gigabytes = static_cast<double>(staged.size()) / 1e9;
  const double up = gigabytes / trip.to_device_seconds;
  const double down = gigabytes / trip.from_device_seconds;
  result.fields.update(
      json{{"verified", true}, {"to_device_gb_per_s", up}, {"from_device_gb_per_s", down}});
  result.summary += summary_line("verified", "every byte came back, across every seam");
  result.summary += summary_line(
      "bandwidth", fmt::format("{:.1f} GB/s to the device, {:.1f} GB/s back", up, down));
}

}  // namespace

void run_stage(const common_flags& common, const stage_flags& flags, outcome& result) {
  const std::uint64_t bytes = parse_size(flags.size);
  const staging_options options = read_options(flags);
  const device on = open_device(common, result);
  result.fields.update(json{{"requested_bytes", bytes},
                            {"rung", nullptr},
                            {"bytes", 0},
                            {"segments", 0},
                            {"verified", false},
                            {"attempts", json::array()}});
  std::optional<staging_buffer> staged;
  try {
    staged.emplace(on, bytes, options);
  } catch (const error&) {
    report_attempts(result);
    throw;
  }
  report_attempts(result);
  report_buffer(*staged, result);
  verify(on, *staged, result);
  staged->reset();
}

}  // namespace pagequilt::cli
