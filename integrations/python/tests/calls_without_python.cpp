// Calls of the allocator that only an extension can make. Each acts on the current stream.
#include <c10/cuda/CUDACachingAllocator.h>

#include <cstdio>
#include <string>
#include <vector>

namespace {

namespace api = c10::cuda::CUDACachingAllocator;

/// Frees its block as late as an extension's static or thread-local tensor is freed.
struct late_block {
  late_block() = default;
  late_block(const late_block&) = delete;
  late_block& operator=(const late_block&) = delete;
  ~late_block() {
    // Overwrites what the thread's other variables have freed, with bytes that name no stream.
    std::vector<std::vector<char>> litter(3000);
    for (std::size_t i = 0; i < litter.size(); ++i) litter[i].assign(24 + i % 3 * 16, '\x15');
    block.clear();
    std::puts("freed");
  }

  c10::DataPtr block;
};

late_block& kept_until_exit() {
  static late_block kept;
  return kept;
}

#if PAGEQUILT_TORCH_VERSION >= 212
int held_at_rejection = -1;
#endif

}  // namespace

extern "C" {

void keep_until_exit() { kept_until_exit().block = api::get()->allocate(512); }
void take_until_thread_ends() {
  thread_local late_block kept;
  kept.block = std::move(kept_until_exit().block);
}
void keep_until_thread_ends() {
  thread_local late_block kept;
  kept.block = api::get()->allocate(512);
}
void name_compile_context() {
  std::string name = "a context";
  api::pushCompileContext(name);
}

#if PAGEQUILT_TORCH_VERSION >= 212
void observe_rejections() {
  api::attachOomRejectionObserver([](std::int64_t, std::size_t, std::size_t held, std::size_t) {
    held_at_rejection = static_cast<int>(held >> 20);
  });
}
int rejected_with_mib_held() { return held_at_rejection; }
#endif

#if PAGEQUILT_TORCH_VERSION >= 213
int begin_marked_capture() {
  const cudaError_t result =
      cudaStreamBeginCapture(c10::cuda::getCurrentCUDAStream(), cudaStreamCaptureModeGlobal);
  api::markCaptureBegin(0);
  return result;
}

int end_marked_capture_and_launch() {
  cudaStream_t stream = c10::cuda::getCurrentCUDAStream();
  cudaGraph_t graph = nullptr;
  cudaGraphExec_t runnable = nullptr;
  cudaError_t result = cudaStreamEndCapture(stream, &graph);
  api::markCaptureEnd(0);
  if (result == cudaSuccess) result = cudaGraphInstantiateWithFlags(&runnable, graph, 0);
  return result == cudaSuccess ? cudaGraphLaunch(runnable, stream) : result;
}
#endif

#if PAGEQUILT_TORCH_VERSION >= 216
int is_capture_context() { return api::isCaptureContext(0) ? 1 : 0; }
#endif

}  // extern "C"
