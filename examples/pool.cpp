// The C++ API: pinned vectors, and a block that passes from one stream to another.
#include <pagequilt/pagequilt.hpp>
#include <pagequilt/pmr.hpp>

#include <iostream>
#include <numeric>
#include <vector>

namespace pq = pagequilt;

int main() try {
  const pq::device gpu{pq::backend()};
  const pq::pool pool(gpu);
  pq::pinned_resource pinned{pq::host_pool(gpu)};
  const pq::stream upload(gpu);  // Any cudaStream_t or hipStream_t would do.
  const pq::stream download(gpu);
  const pq::attachment fast_path(pool, upload.get());

  std::pmr::vector<int> sent(1 << 20, &pinned);
  std::pmr::vector<int> received(sent.size(), &pinned);
  std::iota(sent.begin(), sent.end(), 0);
  {
    pq::buffer block(pool, sent.size() * sizeof(int), upload.get());
    upload.copy(block.data(), sent.data(), block.size());
    const pq::event uploaded(gpu);
    uploaded.record(upload.get());
    download.wait(uploaded);
    download.copy(received.data(), block.data(), block.size());
    block.set_stream(download.get());
  }  // Freed after the download, without waiting for it.
  download.synchronize();

  std::cout << gpu.info().name << " held " << pq::format_size(pool.stats().peak_held_bytes) << "\n";
  return received == sent ? 0 : 1;
} catch (const std::exception& why) {
  std::cerr << why.what() << "\n";
  return 1;
}
