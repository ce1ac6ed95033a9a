// The symbols that the adapter exports.
#include "allocator.hpp"
#include "copies.hpp"
#include "pinned/pinned_allocator.hpp"
#include "thread_exit.hpp"

/// Returns zero, and changes nothing, if PyTorch has begun to use its own allocator.
extern "C" PQ_EXPORT int pq_torch_install(int plain_private_pools, int all_registered) {
  using namespace pagequilt::adapter;
  if (api::get()->initialized()) return 0;
  watch_for_thread_exit<ahead_of::static_variables>();
  allocator& ours = allocator::instance();
  ours.choose({plain_private_pools != 0, all_registered != 0});
  api::allocator.store(&ours);
  // torch.accelerator looks here, and not at the slot above.
  c10::SetAllocator(c10::kCUDA, &ours, 1);
  at::setHostAllocator(c10::kCUDA, &pinned_allocator::instance(), 1);
  return 1;
}

extern "C" PQ_EXPORT void pq_torch_take_over_copies() {
  pagequilt::adapter::take_over_pageable_copies();
}

/// See allocator::attach.
extern "C" PQ_EXPORT void pq_torch_attach_stream(int device, std::int64_t id) {
  using namespace pagequilt::adapter;
  try {
    allocator::instance().attach(
        torch_stream::unpack3(id, static_cast<c10::DeviceIndex>(device), c10::kCUDA));
  } catch (const c10::Error&) {
    return;  // PyTorch could not make the vendor's stream, and will say so at its first use.
  }
}

/// See device_allocator::tag_pool. Returns null, or why not, which lasts until the thread's next
/// call.
extern "C" PQ_EXPORT const char* pq_torch_tag_pool(int device, std::uint64_t first,
                                                   std::uint64_t second, const char* tag) {
  thread_local std::string refusal;
  try {
    pagequilt::adapter::allocator::instance().tag_pool(device, {first, second}, tag);
    return nullptr;
  } catch (const std::exception& why) {
    return (refusal = why.what()).c_str();
  }
}
