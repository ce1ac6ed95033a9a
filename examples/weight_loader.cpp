// Loads a file to the device through one staging buffer, and takes a smaller or a split one where
// the host will not pin what it asks for. Usage: weight_loader [FILE]
#include <pagequilt/pagequilt.hpp>

#include <algorithm>
#include <filesystem>
#include <fstream>
#include <iostream>
#include <iterator>
#include <vector>

namespace pq = pagequilt;

pq::buffer load(const pq::device& gpu, const pq::pool& pool, const char* path, pq_stream stream) {
  pq::staging_options options;
  options.rungs |= PQ_RUNG_PIECES;
  options.min_bytes = 16 * pq::mib;
  const pq::staging_buffer staged(gpu, 512 * pq::mib, options);
  std::cout << "Pinned " << pq::format_size(staged.size()) << " as " << pq_rung_name(staged.rung())
            << "\n";

  pq::buffer weights(pool, std::filesystem::file_size(path), stream);
  std::ifstream file(path, std::ios::binary);
  file.exceptions(std::ios::failbit);
  for (std::size_t done = 0; done < weights.size(); staged.wait()) {
    // One segment is on its way while the next is read.
    for (const pq_staging_segment& each : staged.segments()) {
      const std::size_t bytes = std::min<std::size_t>(each.bytes, weights.size() - done);
      file.read(static_cast<char*>(each.host), static_cast<std::streamsize>(bytes));
      staged.to_device(static_cast<char*>(weights.data()) + done, each.offset, bytes, stream);
      done += bytes;
    }
  }
  return weights;
}

int main(int argc, char** argv) try {
  const char* path = argv[argc > 1 ? 1 : 0];
  const pq::device gpu{pq::backend()};
  const pq::buffer weights = load(gpu, pq::pool(gpu), path, nullptr);

  std::vector<char> back(weights.size());
  pq::transfer_engine(gpu).from_device(back.data(), weights.data(), back.size(), nullptr);
  std::ifstream file(path, std::ios::binary);
  return std::equal(back.begin(), back.end(), std::istreambuf_iterator<char>(file)) ? 0 : 1;
} catch (const std::exception& why) {
  std::cerr << why.what() << "\n";
  return 1;
}
