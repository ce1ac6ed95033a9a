#include "diagnosis/out_of_memory.hpp"

#include <pagequilt/units.hpp>

#include <string>

#include "support/arithmetic.hpp"
#include "support/text.hpp"

namespace pagequilt::core {
namespace {

/// A driver refuses while it still reports a little free memory, which it keeps for itself.
constexpr std::uint64_t driver_reserve = 256 * mib;
/// Some waste in partly used pages is normal. Fragmentation is to blame above this share of held.
constexpr std::uint64_t tolerable_waste_divisor = 10;

pq_oom_cause cause_of_refusal(const shortage& facts, const pq_result& refusal) {
  if (refusal.status != PQ_ERROR_OUT_OF_MEMORY) return PQ_OOM_DRIVER_REFUSED;
  const std::uint64_t needed = excess(facts.requested, facts.releasable);
  const bool room = facts.driver_free && excess(*facts.driver_free, driver_reserve) >= needed;
  return room ? PQ_OOM_DRIVER_REFUSED : PQ_OOM_DEVICE_FULL;
}

std::string advice(const shortage& facts, pq_oom_cause cause) {
  switch (cause) {
    case PQ_OOM_LIMIT:
      return "The pool's limit is " + size_text(facts.limit) + ". Raise it, or free blocks.";
    case PQ_OOM_DEVICE_FULL:
      return "The device is full. Free blocks, or stop whatever else uses the device.";
    case PQ_OOM_DRIVER_REFUSED:
      return "The driver refused for a reason other than a full device.";
    case PQ_OOM_FRAGMENTATION:
      return facts.mode == PQ_MODE_PLAIN
                 ? "The idle bytes lie between live blocks. Paged mode can reuse more of them."
                 : "The idle bytes share pages with live blocks, or are fixed in place. A smaller "
                   "page_size strands less.";
    case PQ_OOM_PENDING_FREES:
      return "Enough has been freed, but the work that used it has not finished. Synchronise its "
             "streams and ask again, or raise patience_ms.";
    case PQ_OOM_GRAPH_POOLS:
      return "Graph pools keep enough. Release those that are no longer launched, or let graphs "
             "share one.";
    case PQ_OOM_ADDRESS_SPACE:
      return "The driver has no more addresses to reserve. Plain mode reserves none.";
  }
  return "";
}

}  // namespace

pq_oom_cause cause_of(const shortage& facts) {
  const pq_pool_stats& now = facts.stats;
  if (facts.requested > facts.limit) return PQ_OOM_LIMIT;
  if (facts.requested > facts.driver_total && !facts.refusal) return PQ_OOM_DEVICE_FULL;
  if (facts.fits_later && now.pending_bytes != 0 &&
      (!facts.refusal || facts.refusal->status == PQ_ERROR_OUT_OF_MEMORY)) {
    return PQ_OOM_PENDING_FREES;
  }
  if (facts.refused_addresses) return PQ_OOM_ADDRESS_SPACE;
  const pq_oom_cause barrier =
      facts.refusal ? cause_of_refusal(facts, *facts.refusal) : PQ_OOM_LIMIT;
  if (barrier == PQ_OOM_DRIVER_REFUSED) return barrier;
  const std::uint64_t obtainable = excess(facts.ceiling, now.held_bytes - facts.releasable);
  const std::uint64_t missing = excess(facts.requested, obtainable);
  if (now.graph_pool_bytes != 0 && now.graph_pool_bytes >= missing) return PQ_OOM_GRAPH_POOLS;
  const std::uint64_t stranded = excess(now.idle_bytes, facts.releasable);
  if (stranded >= missing && stranded > now.held_bytes / tolerable_waste_divisor) {
    return PQ_OOM_FRAGMENTATION;
  }
  return barrier;
}

out_of_memory explain(const shortage& facts) {
  const pq_pool_stats& now = facts.stats;
  const pq_oom_cause cause = cause_of(facts);
  std::string text = "out of memory (" + std::string(cause_name(cause)) +
                     "): " + size_text(facts.requested) + " requested on device " +
                     std::to_string(facts.device) + ". The pool holds " +
                     size_text(now.held_bytes) + ": " + size_text(now.live_bytes) + " live, " +
                     size_text(now.idle_bytes) + " idle (" + size_text(now.pending_bytes) +
                     " of it pending), " + size_text(now.graph_pool_bytes) + " in graph pools. ";
  if (facts.refusal) text += describe(*facts.refusal) + ". ";
  if (facts.driver_free) {
    text += "The driver reports " + size_text(*facts.driver_free) + " free of " +
            size_text(facts.driver_total) + ". ";
  }
  text += advice(facts, cause);
  if (facts.capture_open && facts.mode == PQ_MODE_PLAIN && facts.releasable != 0) {
    text += " Idle segments cannot be released while a capture is open; trim before it begins.";
  }
  if (facts.unadopted_capture) {
    text += " Capture " + std::to_string(*facts.unadopted_capture) +
            " was never announced, and keeps memory until pq_graph_pool_adopt is called for it.";
  }
  return {text,
          {sizeof(pq_oom_report), cause, facts.refusal ? facts.refusal->vendor_code : 0,
           facts.requested, now.live_bytes, now.held_bytes, now.idle_bytes, now.pending_bytes,
           now.graph_pool_bytes, facts.limit}};
}

const char* cause_name(pq_oom_cause cause) {
  switch (cause) {
    case PQ_OOM_LIMIT:
      return "limit";
    case PQ_OOM_DEVICE_FULL:
      return "device_full";
    case PQ_OOM_DRIVER_REFUSED:
      return "driver_refused";
    case PQ_OOM_FRAGMENTATION:
      return "fragmentation";
    case PQ_OOM_PENDING_FREES:
      return "pending_frees";
    case PQ_OOM_GRAPH_POOLS:
      return "graph_pools";
    case PQ_OOM_ADDRESS_SPACE:
      return "address_space";
  }
  return "unknown";
}

}  // namespace pagequilt::core
