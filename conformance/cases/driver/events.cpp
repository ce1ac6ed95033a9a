// Events, and streams that wait for them.
#include "harness/fixture.hpp"

namespace pagequilt::conformance {
namespace {

struct event_fixture : fixture {
  event_fixture(target& under_test, std::uint64_t seed) : fixture(under_test, seed) {
    need(capability::host_functions);
  }

  /// Writes the block on the slow stream, and records the event after that.
  pattern write_and_record(const event& after) {
    const pattern made = data.write(slow.get(), block.get(), mib);
    after.record(slow.get());
    return made;
  }
  /// The check on `q` has had time to run too soon.
  ::testing::AssertionResult arrives_in_order(stall& held, const pattern& made) {
    data.check(q, made);
    linger();
    held.open();
    return data.intact(q);
  }

  const plain_memory block{gpu, mib};
  const stream slow{gpu};
  const event marker{gpu};
};

#define EVENT_CASE(name, ids) CASE_WITH(event_fixture, driver, events, name, quick, ids)

EVENT_CASE(finish_with_their_work, "EVT-4") {
  EXPECT_TRUE(marker.finished()) << "it was never recorded";
  stall held(slow);
  write_and_record(marker);
  linger();
  EXPECT_FALSE(marker.finished()) << "its stream is still held up";
  held.open();
  slow.synchronize();
  EXPECT_TRUE(marker.finished());
}

EVENT_CASE(cover_nothing_later, "EVT-2") {
  const pattern made = write_and_record(marker);
  const stall held(slow);
  for (int tries = 0; tries < 60 && !marker.finished(); ++tries) linger();
  ASSERT_TRUE(marker.finished()) << "it waits for work that was queued after it";
  EXPECT_TRUE(data.holds(q, made));
}

EVENT_CASE(synchronize_waits, "EVT-5") {
  stall held(slow);
  const pattern made = write_and_record(marker);
  EXPECT_TRUE(blocks_until_opened(held, [&] { marker.synchronize(); }));
  EXPECT_TRUE(data.holds(q, made));
}

EVENT_CASE(order_two_streams, "STR-9") {
  stall held(slow);
  const pattern made = write_and_record(marker);
  queue.wait(marker);
  EXPECT_TRUE(arrives_in_order(held, made));
}

EVENT_CASE(a_wait_outlives_recording_again, "STR-10") {
  const stream idle(gpu);
  stall first(queue);
  stall held(slow);
  const pattern made = write_and_record(marker);
  queue.wait(marker);
  marker.record(idle.get());
  first.open();
  EXPECT_TRUE(arrives_in_order(held, made));
}

EVENT_CASE(a_wait_outlives_destruction, "EVT-1") {
  std::optional<event> doomed(gpu);
  stall held = slow_down(slow.get());
  const pattern made = write_and_record(*doomed);
  queue.wait(*doomed);
  doomed.reset();
  EXPECT_TRUE(arrives_in_order(held, made));
}

EVENT_CASE(can_cover_the_device, "EVT-3") {
  need(capability::device_events);
  stall held(slow);
  const pattern made = data.write(slow.get(), block.get(), mib);
  gpu.call(&table::event_record_device, marker.get());
  linger();
  EXPECT_FALSE(marker.finished());
  held.open();
  marker.synchronize();
  EXPECT_TRUE(data.holds(q, made));
}

}  // namespace
}  // namespace pagequilt::conformance
