#include "contenders.hpp"

#include <dlfcn.h>

#include <cstdint>
#include <span>
#include <stdexcept>

#include "machine.hpp"

namespace pagequilt::bench {
namespace {

class pagequilt_pool final : public allocator {
 public:
  pagequilt_pool(const device& on, const std::string& options, std::span<const stream> attached)
      : pool_(on, pool_options(options)), handle_(pool_.get()) {
    for (const stream& each : attached) attachments_.emplace_back(pool_, each.get());
  }

  void* allocate(std::size_t bytes, void* on) override {
    void* block = nullptr;
    check(pq_allocate(handle_, bytes, on, &block));
    return block;
  }
  void free(void* block, std::size_t /*bytes*/, void* on) override {
    check(pq_free(handle_, block, on));
  }
  [[nodiscard]] pq_pool_stats stats() const { return pool_.stats(); }

 private:
  pool pool_;
  pq_pool* handle_;
  std::vector<attachment> attachments_;
};

#ifdef PAGEQUILT_BENCH_CUDA

class cuda_malloc final : public allocator {
 public:
  void* allocate(std::size_t bytes, void* /*on*/) override {
    void* block = nullptr;
    check_cuda(cudaMalloc(&block, bytes));
    return block;
  }
  void free(void* block, std::size_t /*bytes*/, void* /*on*/) override {
    check_cuda(cudaFree(block));
  }
};

/// cudaMallocAsync at its fastest: from a pool that never gives memory back.
class cuda_async_pool final : public allocator {
 public:
  cuda_async_pool() {
    cudaMemPoolProps properties{};
    properties.allocType = cudaMemAllocationTypePinned;
    properties.location.type = cudaMemLocationTypeDevice;
    check_cuda(cudaMemPoolCreate(&pool_, &properties));
    std::uint64_t keep = UINT64_MAX;
    check_cuda(cudaMemPoolSetAttribute(pool_, cudaMemPoolAttrReleaseThreshold, &keep));
    check_cuda(cudaDeviceSetMemPool(0, pool_));
  }
  ~cuda_async_pool() override {
    cudaDeviceSynchronize();
    cudaMemPoolTrimTo(pool_, 0);
    cudaMemPoolDestroy(pool_);
  }

  void* allocate(std::size_t bytes, void* on) override {
    void* block = nullptr;
    check_cuda(cudaMallocAsync(&block, bytes, static_cast<cudaStream_t>(on)));
    return block;
  }
  void free(void* block, std::size_t /*bytes*/, void* on) override {
    check_cuda(cudaFreeAsync(block, static_cast<cudaStream_t>(on)));
  }

 private:
  cudaMemPool_t pool_ = nullptr;
};

#endif

std::unique_ptr<allocator> load_peer(const std::string& path) {
  void* library = dlopen(path.c_str(), RTLD_NOW);
  void* entry = library != nullptr ? dlsym(library, "pagequilt_bench_peer") : nullptr;
  if (entry == nullptr) throw std::runtime_error(dlerror());
  return std::unique_ptr<allocator>(reinterpret_cast<decltype(&pagequilt_bench_peer)>(entry)());
}

std::unique_ptr<allocator> make_allocator(const std::string& name, const device& on,
                                          std::span<const stream> streams) {
  const std::string kind = name.substr(0, name.find(':'));
  if (kind == "pagequilt" || kind == "unattached") {
    return std::make_unique<pagequilt_pool>(on, kind != name ? name.substr(kind.size() + 1) : "",
                                            kind == "pagequilt" ? streams : streams.first(0));
  }
  if (on.backend().name() == "cuda") {
    if (name.find('/') != std::string::npos) return load_peer(name);
#ifdef PAGEQUILT_BENCH_CUDA
    if (name == "cudaMalloc") return std::make_unique<cuda_malloc>();
    if (name == "cudaMallocAsync") return std::make_unique<cuda_async_pool>();
#endif
  }
  throw std::runtime_error("there is no allocator '" + name + "' on " + describe(on) + ". Name " +
                           contender_names + "; the peers need CUDA");
}

}  // namespace

contender::contender(const std::string& name, const device& on, std::size_t stream_count) {
  while (streams.size() < stream_count) streams.emplace_back(on);
  memory = make_allocator(name, on, streams);
}

std::optional<pq_pool_stats> contender::stats() const {
  const auto* ours = dynamic_cast<const pagequilt_pool*>(memory.get());
  return ours != nullptr ? std::optional(ours->stats()) : std::nullopt;
}

}  // namespace pagequilt::bench
