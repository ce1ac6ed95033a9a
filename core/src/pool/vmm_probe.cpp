#include "pool/vmm_probe.hpp"

#include <bit>

#include "support/on_exit.hpp"

namespace pagequilt::core {
namespace {

error unsupported(const std::string& why) { return {PQ_ERROR_UNSUPPORTED, why}; }

void check_claims(const driver& calls, const pq_pool_options& options, bool insisted) {
  if (!calls.has(PQ_CAP_VMM)) throw unsupported("the driver has no virtual memory management");
  if (!insisted && !calls.has(PQ_CAP_VMM_TRUSTED)) {
    throw unsupported("this backend's virtual memory management is used only with mode=paged");
  }
  if (options.rdma != 0 && !calls.has(PQ_CAP_RDMA_PAGES)) {
    throw unsupported("the device has no RDMA-capable pages");
  }
  if (options.exportable != 0 && !calls.has(PQ_CAP_EXPORTABLE_PAGES)) {
    throw unsupported("the device has no exportable pages");
  }
}

/// Returns the granularity. Everything that it makes is undone, in reverse.
std::size_t round_trip(driver& calls, std::uint32_t flags) {
  const relaxed_capture relaxed(calls);
  std::size_t bytes = 0;
  calls.require(&table::page_granularity, flags, &bytes);
  if (!std::has_single_bit(bytes) || bytes > (std::size_t{1} << 30)) {
    throw unsupported("the driver's granularity of " + std::to_string(bytes) + " is unusable");
  }
  void* address = nullptr;
  calls.require(&table::range_reserve, bytes, bytes, &address);
  const on_exit free_range([&] { calls.undo(&table::range_free, address, bytes); });
  pq_page page = 0;
  calls.require(&table::page_create, bytes, flags, &page);
  const on_exit release([&] { calls.undo(&table::page_release, page); });
  calls.require(&table::page_map, address, bytes, page);
  const on_exit unmap([&] { calls.undo(&table::page_unmap, address, bytes); });
  calls.require(&table::set_access, address, bytes, calls.device());

  const std::uint64_t sent = 0x70616765'7175696cULL;
  std::uint64_t received = 0;
  pq_stream stream = nullptr;
  calls.require(&table::stream_create, 0U, &stream);
  const on_exit drain([&] {
    calls.undo(&table::stream_synchronize, stream);
    calls.undo(&table::stream_destroy, stream);
  });
  calls.require(&table::copy, address, &sent, sizeof sent, stream);
  calls.require(&table::copy, &received, address, sizeof received, stream);
  calls.require(&table::stream_synchronize, stream);
  if (received != sent) throw unsupported("data written to a mapped page did not come back");
  return bytes;
}

}  // namespace

mode_choice choose_mode(driver& calls, const pq_pool_options& options) {
  if (options.mode == PQ_MODE_PLAIN) return {PQ_MODE_PLAIN, "the options ask for it"};
  const bool insisted = options.mode == PQ_MODE_PAGED || options.exportable != 0;
  const std::uint32_t flags =
      (options.rdma != 0 ? PQ_PAGE_RDMA : 0) | (options.exportable != 0 ? PQ_PAGE_EXPORTABLE : 0);
  try {
    check_claims(calls, options, insisted);
    return {PQ_MODE_PAGED, "data made a round trip through a mapped page", round_trip(calls, flags),
            flags};
  } catch (const error& why) {
    if (why.status() == PQ_ERROR_CONTEXT_LOST) throw;
    if (!insisted) return {PQ_MODE_PLAIN, why.what()};
    throw error(PQ_ERROR_UNSUPPORTED,
                std::string("paged mode does not work here: ") + why.what() + "; use mode=plain",
                why.vendor_code());
  }
}

}  // namespace pagequilt::core
