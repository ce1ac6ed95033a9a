// The kernels of kernels.h for AMD. They need clang alone: no header or library of ROCm.
// Each thread takes every `stride`th word.
using word = unsigned long long;

constexpr word factor = 0x9E3779B97F4A7C15;
constexpr word threads_in_a_block = 256;

// Where clang sees a kernel, it looks up this call for the host's side.
extern "C" int hipLaunchKernel(...);

__attribute__((device)) static word own_index() {
  return __builtin_amdgcn_workgroup_id_x() * threads_in_a_block + __builtin_amdgcn_workitem_id_x();
}

extern "C" __attribute__((global)) void pq_write(word* words, word count, word first, word stride) {
  for (word i = own_index(); i < count; i += stride) words[i] = (first + i) * factor;
}

extern "C" __attribute__((global)) void pq_count(const word* words, word count, word first,
                                                 word stride, word* matches) {
  word sum = 0;
  for (word i = own_index(); i < count; i += stride) sum += words[i] == (first + i) * factor;
  if (sum != 0) __atomic_fetch_add(matches, sum, __ATOMIC_RELAXED);
}
