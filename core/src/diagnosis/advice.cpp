#include "diagnosis/advice.hpp"

#include <pagequilt/units.hpp>

#include "support/arithmetic.hpp"
#include "support/text.hpp"

namespace pagequilt::core {
namespace {

bool exceeds_device(const pq_oom_report& report) {
  return report.requested_bytes > known(report.driver_total_bytes).value_or(UINT64_MAX);
}

std::string about_others(const pq_oom_report& report) {
  const auto outside = known(report.outside_bytes);
  if (!outside) return "Free blocks, or stop whatever else uses the device.";
  const std::uint64_t missing = excess(report.requested_bytes, report.driver_free_bytes.value);
  if (*outside == 0 || *outside < missing) return "Free blocks, or ask for less.";
  std::string text = "Free blocks, or some of the " + size_text(*outside) + " outside this pool";
  if (const auto process = known(report.process_bytes)) {
    return text + ", of which this process has " + size_text(*process - report.held_bytes) + ".";
  }
  return text + ": other processes, other allocators and the driver's contexts.";
}

std::string about_full_device(const shortage& facts, const pq_oom_report& report) {
  if (facts.machine.integrated) {
    return "This GPU shares the host's RAM, and its driver counts the page cache as used. " +
           size_text(report.pinned_bytes) +
           " of that RAM is pinned for staging. Free blocks, pinned buffers or host memory.";
  }
  std::string text = exceeds_device(report) ? "That is more than the whole device has."
                                            : "The device is full. " + about_others(report);
  if (facts.options.margin_bytes != 0) {
    text += " The pool leaves a margin of " + size_text(facts.options.margin_bytes) + " free.";
  } else if (facts.machine.wddm && !facts.refusal) {
    text +=
        " The pool stopped before Windows would spill it into system RAM, which is slow and "
        "can crash Windows. A limit larger than the device allows that.";
  }
  return text;
}

std::string about_refusal(const shortage& facts) {
  const bool for_memory = facts.refusal && facts.refusal->status == PQ_ERROR_OUT_OF_MEMORY;
  std::string text = for_memory ? "The driver refused although the device has room."
                                : "The driver failed for a reason other than a lack of memory.";
  if (facts.paged_usable && for_memory) {
    text += " Try mode=auto: paged mode works here, and needs no large allocation.";
  }
  if (!for_memory && facts.mode == PQ_MODE_PAGED && !facts.may_fall_back) {
    text += " With default options the pool would go on with plain allocations.";
  }
  const bool small_pages_failed = facts.mode == PQ_MODE_PAGED && facts.options.guard_pages == 0;
  if (for_memory && !small_pages_failed) text += " Smaller blocks may still succeed.";
  if (!facts.machine.wddm || !for_memory)
    return text + " Run 'pagequilt doctor', and look in the kernel's log.";
  return text +
         " Under WSL2, GPU memory counts against the Windows commit limit: enlarge the Windows "
         "page file, close Windows programs, or lower memory= in .wslconfig. Repeated refusals can "
         "crash Windows, so the pool asks again only once memory has been released, or after "
         "pq_pool_set_limit.";
}

std::string about_fragmentation(const shortage& facts) {
  if (facts.options.guard_pages != 0) return "With guard_pages, each block takes whole pages.";
  if (facts.mode == PQ_MODE_PAGED && facts.stats.plain_bytes == 0) {
    return std::string("The idle bytes share pages with live blocks, or are fixed in place. ") +
           "Allocate long-lived blocks together." +
           (facts.stats.page_bytes > 2 * mib
                ? " Between blocks of over 4 MiB, a smaller page_size strands less."
                : "");
  }
  return std::string("The idle bytes lie between live blocks in plain allocations. ") +
         (facts.paged_usable ? "Try mode=auto: paged mode can reuse more of them."
                             : "Allocate long-lived blocks first, or trim between phases.");
}

std::string about_cause(const shortage& facts, const pq_oom_report& report) {
  switch (report.cause) {
    case PQ_OOM_LIMIT:
      if (exceeds_device(report))
        return "That is more than the pool's limit, and than the whole device has.";
      return "The pool's limit is " + size_text(report.limit_bytes) + ". Raise it, or free blocks.";
    case PQ_OOM_DEVICE_FULL:
      return about_full_device(facts, report);
    case PQ_OOM_DRIVER_REFUSED:
      return about_refusal(facts);
    case PQ_OOM_FRAGMENTATION:
      return about_fragmentation(facts);
    case PQ_OOM_PENDING_FREES:
      return "Enough has been freed, but the work that used it has not finished. Synchronise its "
             "streams and ask again, or raise patience_ms.";
    case PQ_OOM_GRAPH_POOLS:
      return "Graph pools keep enough. Release those that are no longer launched, or let graphs "
             "share one.";
    case PQ_OOM_ADDRESS_SPACE:
      return "The driver has no more addresses to reserve. Plain mode reserves none, and with "
             "default options the pool falls back to it.";
  }
  return "";
}

std::string about_tags(const shortage& facts) {
  const std::uint64_t missing = missing_bytes(facts);
  if (missing == 0 || facts.tagged == 0) return "";
  if (facts.tagged < missing)
    return " Even with all tags asleep, " + size_text(missing - facts.tagged) +
           " would be missing.";
  std::string text = " Putting " + size_text(missing) +
                     " of the tags' memory to sleep, or offloading it, would do.";
  if (facts.cold < missing) return text;
  return text +
         " The cold memory could not overflow: that needs host pages and free RAM, no open "
         "capture, "
         "and a thread that the mark allows.";
}

}  // namespace

std::string advise(const shortage& facts, const pq_oom_report& report) {
  std::string text = about_cause(facts, report) + about_tags(facts);
  if (facts.capture_open && facts.stats.plain_bytes != 0 && facts.releasable != 0) {
    text += " Idle segments cannot be released while a capture is open; trim before it begins.";
  }
  if (facts.unadopted_capture) {
    text += " Capture " + std::to_string(*facts.unadopted_capture) +
            " was never announced, and keeps memory until pq_graph_pool_adopt is called for it.";
  }
  return text;
}

}  // namespace pagequilt::core
