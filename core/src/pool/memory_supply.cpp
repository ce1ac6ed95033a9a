#include "pool/memory_supply.hpp"

#include <pagequilt/units.hpp>

#include <algorithm>

#include "support/arithmetic.hpp"

namespace pagequilt::core {
namespace {

/// Left on a device that overcommits, for kernels' stacks, libraries' workspaces and the desktop.
constexpr std::uint64_t largest_margin = 256 * mib;
/// The driver's free figure moves by less than this without anything having been released.
constexpr std::uint64_t figure_noise = 16 * mib;

}  // namespace

std::optional<std::uint64_t> memory_supply::capacity(std::uint64_t held) {
  const auto figures = driver_.memory_info();
  return figures ? std::optional(held + figures->free) : std::nullopt;
}

template <class Call>
pq_result memory_supply::ask(bool of_page, std::uint64_t held, std::size_t bytes, Call call) {
  for (const refused_call& each : refusals_) {
    if (each.of_page == of_page && bytes >= each.bytes && held >= each.held) return each.result;
  }
  const pq_result result = call();
  if (result.status == PQ_ERROR_OUT_OF_MEMORY) {
    refusals_.push_back(
        {of_page, bytes, held, result, machine_.wddm ? capacity(held) : std::nullopt});
  }
  return result;
}

pq_result memory_supply::create_page(std::uint64_t held, std::size_t bytes, std::uint32_t flags,
                                     pq_page* page) {
  return ask(true, held, bytes,
             [&] { return driver_.call(&table::page_create, bytes, flags, page); });
}

pq_result memory_supply::allocate(std::uint64_t held, std::size_t bytes, void** address) {
  return ask(false, held, bytes,
             [&] { return driver_.call(&table::memory_allocate, bytes, address); });
}

void memory_supply::begin_request(std::uint64_t held) {
  if (refusals_.empty()) return;
  if (!machine_.wddm) return forget_refusals();
  const auto now = capacity(held);
  for (refused_call& each : refusals_) {
    if (!now) return;
    // Whatever others have taken since then counts as released when they give it back.
    each.capacity = std::min(each.capacity.value_or(*now), *now);
  }
  std::erase_if(refusals_,
                [&](const refused_call& each) { return *now > *each.capacity + figure_noise; });
}

std::optional<std::uint64_t> memory_supply::room(std::uint64_t held) {
  const auto figures = driver_.memory_info();
  if (!figures) return std::nullopt;
  if (!machine_.integrated) return figures->free;
  // Its "free" leaves out the page cache, which the kernel would give up.
  std::uint64_t shared = excess(figures->total, held + driver_.backend().pinned_bytes());
  if (!machine_.simulated) {
    shared = std::min(shared, os::read_host_limits().machine_available.value_or(shared));
  }
  return std::max(figures->free, shared);
}

std::uint64_t memory_supply::safe_level(std::uint64_t held) {
  const std::uint64_t total = driver_.info().total_bytes;
  const std::uint64_t level = std::min(total, held + room(held).value_or(total));
  return excess(level, std::min(largest_margin, total / 16));
}

}  // namespace pagequilt::core
