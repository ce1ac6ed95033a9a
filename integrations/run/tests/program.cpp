// A program that knows nothing of pagequilt: `program cuda|hip SCENARIO...`. What it expects holds
// on the vendor's own allocator too.
#include <unistd.h>

#include <atomic>
#include <barrier>
#include <chrono>
#include <map>
#include <random>
#include <thread>
#include <vector>

#include "vendor_calls.hpp"

namespace {

constexpr std::size_t mib = 1 << 20;

/// Holds a stream up for a while.
void stall(const vendor_calls& api, void* stream, std::atomic<bool>& over) {
  const auto sleep = +[](void* flag) {
    std::this_thread::sleep_for(std::chrono::milliseconds(200));
    *static_cast<std::atomic<bool>*>(flag) = true;
  };
  EXPECT(api.call("cuLaunchHostFunc", "hipLaunchHostFunc", stream, sleep, &over) == 0);
}

void churn(const vendor_calls& api) {
  const auto work = [&](int seed) {
    api.enter_context();
    std::mt19937 random(seed);
    std::vector<std::pair<char*, int>> blocks(8);
    for (int step = 1; step <= 100; ++step) {
      auto& [block, value] = blocks[random() % blocks.size()];
      EXPECT(block == nullptr || (api.byte_at(block) == value && api.free(block) == 0));
      block = api.allocate(1 + random() % (std::size_t{1} << (random() % 24)));
      EXPECT(reinterpret_cast<std::uintptr_t>(block) % 512 == 0);
      api.fill(block, value = step, 1);
    }
    for (const auto& [block, value] : blocks) EXPECT(api.free(block) == 0);
  };
  const std::jthread other(work, 1);
  work(2);
}

void queries(const vendor_calls& api) {
  char* first = api.allocate(1024);
  char* second = api.allocate(3072);
  char* base = nullptr;
  std::size_t bytes = 0;
  EXPECT(api.call("cuMemGetAddressRange", "hipMemGetAddressRange", &base, &bytes, second + 5) == 0);
  EXPECT(base == second && bytes == 3072);
  constexpr int range_start = 11;
  EXPECT(api.call("cuPointerGetAttribute", "hipPointerGetAttribute", &base, range_start,
                  first + 9) == 0);
  EXPECT(base == first);

  std::size_t pitch = 0;
  EXPECT(api.call("cuMemAllocPitch", "hipMemAllocPitch", &base, &pitch, std::size_t{1000},
                  std::size_t{7}, 4U) == 0);
  EXPECT(pitch == 1024);
  api.fill(base, 3, 7 * pitch);
  EXPECT(api.byte_at(base + 7 * pitch - 1) == 3);

  const std::size_t before = api.free_bytes();
  char* large = api.allocate(256 * mib);
  EXPECT(api.free_bytes() <= before - 250 * mib);
  EXPECT(api.free(large) == 0 && api.free_bytes() >= before - 8 * mib);
}

void mistakes(const vendor_calls& api) {
  const auto last_error_is = [&](int code) {
    return !api.is_hip || api.call("", "hipGetLastError") == code;
  };
  char* block = api.allocate(mib);
  char* pinned = api.allocate_pinned(mib);
  int foreign = 0;
  EXPECT(api.free(nullptr) == 0 && last_error_is(0));
  EXPECT(api.free(&foreign) == 1 && last_error_is(1));
  EXPECT(api.free(block) == 0 && last_error_is(0));
  EXPECT(api.free(block) == 1 && last_error_is(1));
  EXPECT(api.call("cuMemFreeHost", "hipHostFree", pinned) == 0);
  EXPECT(api.call("cuMemFreeHost", "hipHostFree", pinned) == 1 && last_error_is(1));
  EXPECT(api.call("cuMemAlloc", "hipMalloc", &block, std::size_t{1} << 50) == 2 &&
         last_error_is(2));
  // Neither second free has taken the pools' memory away.
  block = api.allocate(mib);
  pinned = api.allocate_pinned(mib);
  EXPECT(api.is_hip || api.call("cuMemHostUnregister", "", pinned) != 0);
  api.fill(block, 5, mib);
  api.copy(pinned, block, mib);
  api.synchronize();
  EXPECT(pinned[mib - 1] == 5);
}

/// For a driver that fails one call, which may be any of these.
void frees_again(const vendor_calls& api) {
  void* stream = api.new_stream();
  void* plain = nullptr;
  void* in_order = nullptr;
  if (api.call("cuMemAlloc", "hipMalloc", &plain, 16 * mib) != 0 ||
      api.call("cuMemAllocAsync", "hipMallocAsync", &in_order, 16 * mib, stream) != 0)
    return;
  const auto twice = [](auto free) {
    if (free() == 0) return;
    std::puts("freed again");
    EXPECT(free() == 0);
  };
  twice([&] { return api.free(plain); });
  twice([&] { return api.call("cuMemFreeAsync", "hipFreeAsync", in_order, stream); });
}

/// The next owner of the memory must not meet the last one's work.
void expect_no_late_write(const vendor_calls& api, void* stream,
                          int (*free)(const vendor_calls&, void*, void*), bool waits) {
  for (const std::size_t bytes : {std::size_t{4096}, 16 * mib}) {
    std::atomic<bool> over = false;
    void* other = api.new_stream();
    char* block = api.allocate(bytes);
    stall(api, stream, over);
    api.fill(block, 1, bytes, stream);
    EXPECT(free(api, block, stream) == 0 && (over || !waits));
    block = api.allocate(bytes);
    api.fill(block, 2, bytes, other);
    EXPECT(api.byte_at(block) == 2 && api.free(block) == 0);
  }
}

int plain_free(const vendor_calls& api, void* block, void* /*stream*/) { return api.free(block); }
int async_free(const vendor_calls& api, void* block, void* stream) {
  return api.call("cuMemFreeAsync", "hipFreeAsync", block, stream);
}

void free_waits(const vendor_calls& api) {
  expect_no_late_write(api, api.new_stream(), &plain_free, true);
}

void free_keeps_order(const vendor_calls& api) {
  expect_no_late_write(api, api.new_stream(), &plain_free, false);
}

void stream_order(const vendor_calls& api) {
  void* stream = api.new_stream();
  char* block = nullptr;
  EXPECT(api.call("cuMemAllocAsync", "hipMallocAsync", &block, mib, stream) == 0);
  api.fill(block, 4, mib, stream);
  EXPECT(api.byte_at(block) == 4 && async_free(api, block, stream) == 0);
  expect_no_late_write(api, stream, &async_free, false);
  if (!api.is_hip) expect_no_late_write(vendor_calls("cuda", true), nullptr, &async_free, false);
}

/// CUDA's header promises this, whichever call frees the block.
void async_block_needs_no_wait(const vendor_calls& api) {
  std::atomic<bool> over = false;
  char* block = nullptr;
  EXPECT(api.call("cuMemAllocAsync", "", &block, mib, api.new_stream()) == 0);
  api.synchronize();
  stall(api, api.new_stream(), over);
  EXPECT(api.free(block) == 0 && !over);
  api.synchronize();
}

void capture(const vendor_calls& api) {
  constexpr int relaxed = 2;
  void* stream = api.new_stream();
  void* graph = nullptr;
  void* runnable = nullptr;
  char* gone = api.allocate(mib);
  EXPECT(api.call("cuStreamBeginCapture", "hipStreamBeginCapture", stream, relaxed) == 0);
  char* made = api.allocate(mib);
  api.fill(made, 6, mib, stream);
  EXPECT(api.free(gone) == 0);
  EXPECT(api.call("cuStreamEndCapture", "hipStreamEndCapture", stream, &graph) == 0);
  EXPECT(api.call("cuGraphInstantiateWithFlags", "hipGraphInstantiateWithFlags", &runnable, graph,
                  0ULL) == 0);
  EXPECT(api.call("cuGraphLaunch", "hipGraphLaunch", runnable, stream) == 0);
  EXPECT(api.byte_at(made) == 6 && api.free(made) == 0 && api.free(gone) == 1);
}

/// A free waits while another thread captures, and an abandoned capture holds nothing up.
void beside_a_capture(const vendor_calls& api) {
  constexpr int this_thread_only = 1;
  void* captured = api.new_stream();
  void* stream = api.new_stream();
  char* block = api.allocate(256 * mib);
  const std::size_t before = api.free_bytes();
  std::barrier turn(2);
  std::jthread other([&] {
    api.enter_context();
    EXPECT(api.call("cuStreamBeginCapture", "hipStreamBeginCapture", captured, this_thread_only) ==
           0);
    turn.arrive_and_wait();
    turn.arrive_and_wait();
    void* graph = nullptr;
    EXPECT(api.is_hip || api.call("cuStreamEndCapture", "", captured, &graph) == 0);
    EXPECT(api.call("cuStreamDestroy", "hipStreamDestroy", captured) == 0);
  });
  turn.arrive_and_wait();
  std::atomic<bool> over = false;
  stall(api, stream, over);
  EXPECT(api.free(block) == 0 && over);
  turn.arrive_and_wait();
  other.join();
  EXPECT(api.free_bytes() >= before + 200 * mib);
}

/// What the driver could give, the pool must not keep.
void nearly_full(const vendor_calls& api) {
  constexpr int relaxed = 2;
  const std::size_t most = api.free_bytes() / 10 * 7;
  EXPECT(api.free(api.allocate(most)) == 0);
  char* small = api.allocate(30 * mib);
  EXPECT(api.free(api.allocate(most + 40 * mib)) == 0 && api.free(small) == 0);

  char* block = api.allocate(most);
  EXPECT(api.call("cuMemAlloc", "hipMalloc", &small, most) == 2 && api.free(block) == 0);

  void* stream = api.new_stream();
  void* graph = nullptr;
  EXPECT(api.call("cuStreamBeginCapture", "hipStreamBeginCapture", stream, relaxed) == 0);
  block = api.allocate(most);
  EXPECT(api.call("cuStreamEndCapture", "hipStreamEndCapture", stream, &graph) == 0);
  EXPECT(api.free(block) == 0);
}

void reset(const vendor_calls& api) {
  for (int round = 1; round <= 2; ++round) {
    char* block = api.allocate(64 * mib);
    api.allocate_pinned(mib)[0] = 1;
    api.fill(block, round, 64 * mib);
    EXPECT(api.byte_at(block) == round);
    EXPECT(api.call("cuDevicePrimaryCtxReset", "hipDeviceReset", 0) == 0);
    api.enter_context();
  }
}

void ipc(const vendor_calls& api) {
  api.fill(api.allocate(4096), 1, 4096);
  char* block = api.allocate(4096);
  api.fill(block, 7, 4096);
  api.synchronize();
  const ipc_handle handle = api.export_block(block);
  const std::string self = "/proc/" + std::to_string(getpid()) + "/exe";
  // NOLINTNEXTLINE(cert-env33-c): both words are this program's own.
  std::FILE* child = popen((self + (api.is_hip ? " hip" : " cuda") + " importer").c_str(), "w");
  std::fwrite(&handle, sizeof handle, 1, child);
  EXPECT(pclose(child) == 0 && api.byte_at(block) == 8 && api.free(block) == 0);
}

void importer(const vendor_calls& api) {
  ipc_handle handle{};
  EXPECT(std::fread(&handle, sizeof handle, 1, stdin) == 1);
  char* opened = api.open_block(handle);
  // CUDA counts how often a handle is open.
  EXPECT(api.is_hip || api.call("cuIpcCloseMemHandle", "", api.open_block(handle)) == 0);
  EXPECT(api.byte_at(opened) == 7);
  api.fill(opened, 8, 1);
  api.synchronize();
  EXPECT(api.call("cuIpcCloseMemHandle", "hipIpcCloseMemHandle", opened) == 0);
}

/// Only a preloaded library lies between this program and the C library.
void lookups(const vendor_calls& api) {
  EXPECT(dlsym(RTLD_NEXT, "dlsym") == dlsym(RTLD_DEFAULT, "dlsym"));
  EXPECT(dlsym(RTLD_DEFAULT, api.is_hip ? "cuMemAlloc_v2" : "hipMalloc") == nullptr);
  EXPECT(dlerror() != nullptr);
}

}  // namespace

int main(int argc, char** argv) {
  const std::map<std::string, void (*)(const vendor_calls&)> scenarios{
      {"churn", &churn},
      {"queries", &queries},
      {"mistakes", &mistakes},
      {"frees_again", &frees_again},
      {"free_waits", &free_waits},
      {"capture", &capture},
      {"free_keeps_order", &free_keeps_order},
      {"reset", &reset},
      {"stream_order", &stream_order},
      {"ipc", &ipc},
      {"importer", &importer},
      {"lookups", &lookups},
      {"beside_a_capture", &beside_a_capture},
      {"nearly_full", &nearly_full},
      {"async_block_needs_no_wait", &async_block_needs_no_wait}};
  EXPECT(argc > 2);
  const vendor_calls api(argv[1]);
  for (int i = 2; i < argc; ++i) {
    const auto found = scenarios.find(argv[i]);
    EXPECT(found != scenarios.end());
    found->second(api);
  }
}
