#include "physical_memory.hpp"

#include <fcntl.h>
#include <sys/mman.h>
#include <unistd.h>

#include "refusal.hpp"

namespace pagequilt::host {

file::file() : descriptor_(memfd_create("pagequilt-host", MFD_CLOEXEC)) {
  require(descriptor_ >= 0, no_memory);
}

file::file(int descriptor) : descriptor_(descriptor) { require(descriptor_ >= 0); }

file::~file() { ::close(descriptor_); }

std::shared_ptr<const extent> physical_memory::take(std::size_t bytes, bool exportable) {
  require(bytes <= free_bytes(), no_memory);
  if (!shared_file_) shared_file_ = std::make_shared<file>();
  auto made =
      std::make_unique<extent>(extent{exportable ? std::make_shared<file>() : shared_file_,
                                      exportable ? 0 : file_bytes_, bytes, device_, exportable});
  require(ftruncate(made->source->descriptor(), static_cast<off_t>(made->offset + bytes)) == 0,
          no_memory);
  // Offsets are never reused: a hole costs nothing.
  if (!exportable) file_bytes_ += bytes;
  used_ += bytes;
  return {made.release(), [this](const extent* released) {
            const std::unique_ptr<const extent> gone(released);
            used_ -= gone->bytes;
            if (gone->exportable) return;  // An importer may still have the file open.
            fallocate(gone->source->descriptor(), FALLOC_FL_PUNCH_HOLE | FALLOC_FL_KEEP_SIZE,
                      static_cast<off_t>(gone->offset), static_cast<off_t>(gone->bytes));
          }};
}

}  // namespace pagequilt::host
