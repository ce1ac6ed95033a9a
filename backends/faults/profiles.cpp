#include "profiles.hpp"

#include <algorithm>
#include <array>
#include <stdexcept>
#include <string>

namespace pagequilt::faults {
namespace {

constexpr std::uint64_t mib = 1 << 20;

void lower(std::uint64_t& bound, std::uint64_t to) { bound = std::min(bound, to); }

void whole_fails(behaviour& b) { lower(b.largest_registration, 256 * mib); }

void partway_fails(behaviour& b) {
  whole_fails(b);
  b.most_adjacent_registrations = 3;
}

struct profile {
  std::string_view name;
  void (*apply)(behaviour&);
};

constexpr std::array profiles{
    profile{"register-whole-fails", whole_fails},
    profile{"register-partway-fails", partway_fails},
    profile{"register-unsupported", [](behaviour& b) { b.largest_registration = 0; }},
    profile{"pin-nothing",
            [](behaviour& b) { b.largest_registration = b.largest_runtime_pin = 0; }},
    profile{"unregister-fails",
            [](behaviour& b) {
              partway_fails(b);
              b.first_unregister_fails = true;
            }},
    profile{"linux-6.11",
            [](behaviour& b) {
              b.kernel_release = "6.11.0";
              lower(b.largest_registration, 2048 * mib - 1);
              lower(b.largest_runtime_pin, 2048 * mib);
            }},
    profile{"wsl2-pin-quota", [](behaviour& b) { b.pin_quota = 768 * mib; }},
    profile{"rocm-split-pointers", [](behaviour& b) { b.split_pointers = true; }},
};

void apply_profile(behaviour& to, std::string_view name) {
  const auto* found = std::ranges::find(profiles, name, &profile::name);
  if (found != profiles.end()) return found->apply(to);
  std::string message = "unknown profile '";
  message.append(name).append("'; the profiles are ");
  for (const profile& each : profiles) {
    message.append(&each == profiles.data() ? "" : ", ").append(each.name);
  }
  throw std::invalid_argument(message);
}

}  // namespace

behaviour read_behaviour(std::string_view names, std::span<const pq_backend_setting> settings) {
  behaviour chosen;
  while (!names.empty()) {
    const std::string_view name = names.substr(0, names.find('+'));
    apply_profile(chosen, name);
    names.remove_prefix(std::min(name.size() + 1, names.size()));
  }
  for (const auto& [name, value] : settings) {
    const std::string key = name;
    if (key == "fail_call") {
      chosen.fail_call = value;
    } else if (key == "code" && (value == 1 || value == 2)) {
      chosen.refusal_code = static_cast<std::int32_t>(value);
    } else {
      throw std::invalid_argument("bad option 'faults." + key +
                                  "'; there are faults.fail_call=N and faults.code=1 or 2");
    }
  }
  return chosen;
}

}  // namespace pagequilt::faults
