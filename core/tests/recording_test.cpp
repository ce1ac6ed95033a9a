// The option `record`.
#include <sys/resource.h>
#include <sys/wait.h>

#include <filesystem>
#include <set>
#include <sstream>
#include <thread>

#include "support/pool_test.hpp"
#include "support/scratch_file.hpp"

namespace pagequilt::test {
namespace {

class recording : public ::testing::Test {
 protected:
  ~recording() override { std::filesystem::remove_all(folder_); }

  [[nodiscard]] pool make_pool(const std::string& options = "") const {
    return pool(device(backend("host")), pool_options("record=" + folder_ + "/Job.csv," + options));
  }
  [[nodiscard]] std::vector<std::string> files() const {
    std::set<std::string> names;
    for (const auto& each : std::filesystem::directory_iterator(folder_)) names.insert(each.path());
    return {names.begin(), names.end()};
  }
  [[nodiscard]] std::string trace() const { return contents_of(files().at(0)); }

  /// Runs it in a child, which is gone on return.
  static void in_a_child(const std::function<void()>& work) {
    const pid_t child = fork();
    if (child == 0) {
      work();
      _exit(0);
    }
    int status = -1;
    waitpid(child, &status, 0);
    EXPECT_EQ(status, 0);
  }

  std::string folder_ = [] {
    std::string name = ::testing::TempDir() + "pagequilt-XXXXXX";
    return std::string(mkdtemp(name.data()));
  }();
};

TEST_F(recording, has_what_happened_and_nothing_that_was_refused) {
  std::optional<pool> from = make_pool("limit=4MiB");
  void* block = from->allocate(1000, nullptr);
  EXPECT_EQ(from->allocate(0, nullptr), nullptr);
  from->free(nullptr, nullptr);
  EXPECT_THROW((void)from->allocate(8 * mib, nullptr), out_of_memory);
  EXPECT_THAT(trace(), ::testing::EndsWith("# out of memory for 8388608 bytes\n"));
  EXPECT_THROW(from->free(static_cast<char*>(block) + 1, nullptr), error);
  pq_pool* lingering = from->get();
  from.reset();
  check(pq_free(lingering, block, no_stream));

  std::ostringstream expected;
  expected << "# pagequilt trace, format 2\n#options mode=auto slack=1.5 page_size=auto moves=on "
              "stream_waits=on stream_affinity=off\nop,id,bytes,stream\nalloc,"
           << block << ",1000,0x0\n"
           << "# room for 4194304 bytes\n# out of memory for 8388608 bytes\n#done 0 " << no_stream
           << "\nfree," << block << ",0," << no_stream << "\n# end of recording\n";
  EXPECT_EQ(trace(), expected.str());
}

TEST_F(recording, has_uses_arenas_trims_and_the_streams_progress) {
  std::ostringstream expected;
  {
    const pool from = make_pool();
    graph_pool kept(from);
    void* block = kept.allocate(mib, nullptr);
    from.record_stream(block, nullptr);
    from.free(block, nullptr);
    expected << "#arena " << kept.id() << " 0x0\nalloc," << block << ",1048576,0x0\n#use "
             << reinterpret_cast<std::uintptr_t>(block) << " 0x0\nfree," << block
             << ",0,0x0\n#release " << kept.id() << " 0x0\n#done 0 0x0\n#trim 0 0x0\n";
    kept.release(nullptr);
    from.trim();
  }
  EXPECT_THAT(trace(), ::testing::HasSubstr(expected.str()));
}

TEST_F(recording, gives_each_pool_a_new_file) {
  for (int i = 0; i < 2; ++i) std::ignore = make_pool();
  const std::string stem = folder_ + "/Job." + std::to_string(getpid());
  EXPECT_THAT(files(), ::testing::ElementsAre(stem + ".0.csv", stem + ".1.csv"));
  EXPECT_THAT([] { pool(device(backend("host")), pool_options("record=/no/such/job.csv")); },
              ::testing::ThrowsMessage<error>(::testing::HasSubstr("/no/such/job.")));
  EXPECT_THROW(pool_options("record=" + std::string(600, 'x')), error);
}

TEST_F(recording, never_has_an_address_taken_before_it_is_freed) {
  {
    const pool from = make_pool();
    const auto churn = [&] {
      for (int i = 0; i < 5000; ++i) buffer(from, 512, nullptr).reset();
    };
    const std::jthread other(churn);
    churn();
  }
  std::istringstream rows(trace());
  std::set<std::string> live;
  int count = 0;
  for (std::string row; std::getline(rows, row);) {
    const std::string id = row.substr(row.find(',') + 1, 14);
    if (row.starts_with("alloc")) count += live.insert(id).second ? 1 : 0;
    if (row.starts_with("free")) count += static_cast<int>(live.erase(id));
  }
  EXPECT_EQ(count, 20'000);
}

TEST_F(recording, stops_at_a_whole_row_when_the_file_cannot_grow) {
  rlimit before{};
  getrlimit(RLIMIT_FSIZE, &before);
  {
    const pool from = make_pool();
    buffer(from, 512, nullptr).reset();
    const rlimit small{100'000, before.rlim_max};
    setrlimit(RLIMIT_FSIZE, &small);
    for (int i = 0; i < 5000; ++i) buffer(from, 512, nullptr).reset();
    setrlimit(RLIMIT_FSIZE, &before);
  }
  EXPECT_GT(trace().size(), 60'000U);
  EXPECT_THAT(trace(), ::testing::EndsWith(",0x0\n"));
}

TEST_F(recording, is_left_alone_by_a_forked_child) {
  std::optional<pool> from = make_pool();
  void* block = from->allocate(1000, nullptr);
  const std::string before = trace();
  in_a_child([&] {
    pq_free(from->get(), block, nullptr);
    from.reset();
  });
  EXPECT_EQ(trace(), before);
  from->free(block, nullptr);
}

TEST_F(recording, of_a_forked_childs_own_pool_is_flushed_at_exit) {
  // A paged pool's probe starts a stream's thread, which may still be ending at the fork.
  // ThreadSanitizer would then refuse the child a thread of its own.
  std::ignore = make_pool("mode=plain");
  std::filesystem::remove(files().at(0));
  std::fflush(nullptr);
  in_a_child([&] {
    static const pool* const never_destroyed = std::make_unique<pool>(make_pool()).release();
    std::ignore = never_destroyed->allocate(1000, nullptr);
    std::exit(0);
  });
  EXPECT_THAT(trace(), ::testing::EndsWith(",1000,0x0\n# end of recording\n"));
}

TEST_F(recording, into_a_folder_is_no_hidden_file) {
  std::ignore = make_pool("record=" + folder_ + "/");
  EXPECT_EQ(files().at(0), folder_ + "/trace." + std::to_string(getpid()) + ".0.csv");
}

}  // namespace
}  // namespace pagequilt::test
