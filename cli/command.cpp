#include "command.hpp"

#include <fmt/format.h>

#include <array>
#include <climits>

namespace pagequilt::cli {
namespace {

std::string default_backend() {
  std::array<char, PATH_MAX> name{};
  check(pq_backend_default_name(name.data(), name.size()));
  return name.data();
}

backend open_backend(const std::string& name, std::string& fallback_reason) {
  try {
    return backend(name);
  } catch (const error& why) {
    if (name != "auto" || why.status() != PQ_ERROR_UNAVAILABLE) throw;
    fallback_reason = why.what();
    return backend("host");
  }
}

}  // namespace

std::string summary_line(const std::string& label, const std::string& text) {
  return fmt::format("{:<11}{}\n", label, text);
}

device open_device(const common_flags& flags, outcome& result) {
  const std::string name = flags.backend ? *flags.backend : default_backend();
  result.fields["backend"] = name;
  if (flags.profile) {
    throw error(
        PQ_ERROR_INVALID_ARGUMENT,
        fmt::format("unknown profile '{}': this build has no fault profiles", *flags.profile));
  }
  std::string fallback_reason;
  const backend opened = open_backend(name, fallback_reason);
  result.fields["backend"] = opened.name();
  device found(opened, flags.device);
  const bool simulated = found.has(PQ_CAP_SIMULATED);
  result.fields["simulated"] = simulated;
  result.fields["device"] = {{"index", found.index()},
                             {"name", found.info().name},
                             {"total_bytes", found.info().total_bytes}};
  result.summary +=
      summary_line("backend", fmt::format("{}: {} ({})", opened.name(), found.info().name,
                                          simulated ? "simulated" : "real"));
  if (!fallback_reason.empty()) {
    result.fields["fallback_reason"] = fallback_reason;
    result.summary += summary_line("", "fell back to it because " + fallback_reason);
  }
  return found;
}

}  // namespace pagequilt::cli
