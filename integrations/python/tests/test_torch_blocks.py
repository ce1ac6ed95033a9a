"""Ordinary tensors: figures, limits, streams, pinned memory and history."""

import pickle
import random
import threading

import pagequilt
import pytest
from conftest import GIB, MIB, empty, filled, hold_up, holds, needs_kernels


def test_figures_follow_the_tensors(torch):
    cuda = torch.cuda
    allocated, before = cuda.memory_allocated(), cuda.memory_stats()
    tensors = [empty(torch, 1), empty(torch, 0), empty(torch, 100 * MIB + 1)]
    assert all(each.data_ptr() % 512 == 0 for each in tensors)
    assert cuda.memory_allocated() == allocated + 100 * MIB + 1024
    assert torch.accelerator.memory_allocated() == cuda.memory_allocated()
    assert cuda.memory_reserved() == pagequilt.Pool.shared().stats()["held_bytes"]
    change = {key: value - before[key] for key, value in cuda.memory_stats().items()}
    assert change["requested_bytes.all.current"] == 100 * MIB + 2
    assert change["allocation.small_pool.current"] == change["allocation.large_pool.current"] == 1
    reserved = cuda.memory_reserved()

    hold_up(torch)
    del tensors
    assert (cuda.memory_allocated(), cuda.memory_reserved()) == (allocated, reserved)
    cuda.empty_cache()
    assert cuda.memory_reserved() <= reserved - 64 * MIB
    assert cuda.max_memory_allocated() == allocated + 100 * MIB + 1024
    assert cuda.max_memory_reserved() == reserved
    cuda.reset_peak_memory_stats()
    assert cuda.max_memory_allocated() == allocated
    assert cuda.max_memory_reserved() == cuda.memory_reserved()
    assert "Allocated memory" in cuda.memory_summary()


def test_a_fraction_is_a_limit_and_running_out_is_explained(torch):
    total = torch.cuda.get_device_properties(0).total_memory
    fraction = (torch.cuda.memory_reserved() + GIB) / total
    torch.cuda.set_per_process_memory_fraction(fraction)
    assert torch.cuda.get_per_process_memory_fraction() == pytest.approx(fraction)
    observed = []
    torch._C._cuda_attach_out_of_memory_observer(lambda *facts: observed.append(facts[1]))
    failures = torch.cuda.memory_stats()["num_ooms"]
    blocks = [empty(torch, 96 * MIB) for _ in range(10)]
    opening = r"(CUDA|HIP) out of memory\. Tried to allocate 400\.00 MiB\. GPU 0 has a total"
    with pytest.raises(torch.OutOfMemoryError, match=rf"(?s)^{opening}.*limit"):
        empty(torch, 400 * MIB)
    assert (observed, torch.cuda.memory_stats()["num_ooms"]) == ([400 * MIB], failures + 1)
    del blocks[::2]  # No two holes are adjacent.
    assert holds(filled(torch, 400 * MIB, 3), 3)
    with pytest.raises(torch.OutOfMemoryError):
        empty(torch, 2**60)


@pytest.mark.parametrize("nbytes", [4096, 24 * MIB])
@pytest.mark.parametrize("kind", ["pooled", "external", "in a MemPool"])
def test_a_recorded_stream_keeps_its_tensor(torch, nbytes, kind):
    theirs = pagequilt.Stream(pagequilt.Device.shared())
    reader = torch.cuda.ExternalStream(theirs.handle) if kind == "external" else torch.cuda.Stream()
    result, other = empty(torch, nbytes), filled(torch, nbytes, 2)
    pool = torch.cuda.MemPool()

    def make():
        if kind != "in a MemPool":
            return empty(torch, nbytes)
        with torch.cuda.use_mem_pool(pool):
            return empty(torch, nbytes)

    source = make().copy_(filled(torch, nbytes, 1))
    reader.wait_stream(torch.cuda.current_stream())
    with torch.cuda.stream(reader):
        hold_up(torch)
        result.copy_(source)
    source.record_stream(reader)
    del source
    later = [make().copy_(other) for _ in range(4)]
    torch.cuda.synchronize()
    assert holds(result, 1) and all(holds(each, 2) for each in later)


@pytest.mark.parametrize("nbytes", [4096, 32 * MIB])
@pytest.mark.parametrize("then", ["another stream allocates", "the cache is emptied"])
def test_a_side_streams_output_needs_no_record_stream_after_the_join(torch, nbytes, then):
    source, other, result = (filled(torch, nbytes, value) for value in (1, 2, 0))
    side, reader, third = (torch.cuda.Stream() for _ in range(3))
    with torch.cuda.stream(side):
        output = source.clone()
    with torch.cuda.stream(reader):
        reader.wait_stream(side)
        hold_up(torch)
        result.copy_(output)
        del output
    side.synchronize()
    if then == "the cache is emptied":
        torch.cuda.empty_cache()
    with torch.cuda.stream(third):
        later = [other.clone() for _ in range(4)]
    torch.cuda.synchronize()
    assert holds(result, 1) and holds(later[0], 2)


def test_a_tensor_outlives_its_external_stream(torch):
    theirs = pagequilt.Stream(pagequilt.Device.shared())
    result = empty(torch, 8 * MIB)
    torch.cuda.synchronize()
    with torch.cuda.stream(torch.cuda.ExternalStream(theirs.handle)):
        source = filled(torch, 8 * MIB, 1)
        hold_up(torch)
        result.copy_(source)
    del theirs, source
    later = [filled(torch, 8 * MIB, 2) for _ in range(4)]
    torch.cuda.synchronize()
    assert holds(result, 1) and holds(later[0], 2)


def test_threads_with_a_stream_each_see_their_own_data(torch):
    intact = []

    def work(seed):
        dice, live, good = random.Random(seed), [], True
        with torch.cuda.stream(torch.cuda.Stream()):
            for step in range(60):
                size = dice.choice([700, 300_000, 6 * MIB]) + dice.randrange(999)
                live.append((filled(torch, size, seed * 60 + step).clone(), seed * 60 + step))
                if len(live) > 5:
                    good &= holds(*live.pop(dice.randrange(6)))
        intact.append(good)

    threads = [threading.Thread(target=work, args=[seed]) for seed in range(4)]
    for action in (threading.Thread.start, threading.Thread.join):
        for each in threads:
            action(each)
    assert intact == [True] * 4


def test_pinned_tensors_come_from_the_pinned_pool_and_outlive_their_copies(torch):
    pinned = pagequilt.HostPool.shared()
    before, result = pinned.stats()["live_bytes"], empty(torch, MIB)
    source = torch.full((3 * MIB,), 1, dtype=torch.uint8).pin_memory()
    assert source.is_pinned()
    assert pinned.stats()["live_bytes"] == before + 3 * MIB
    assert torch.cuda.host_memory_stats()["active_bytes.current"] >= 3 * MIB
    later = [torch.empty(3 * MIB, dtype=torch.uint8, pin_memory=True) for _ in range(3)]
    del later
    hold_up(torch)
    result.copy_(source[MIB : 2 * MIB], non_blocking=True)
    del source
    later = [torch.full((3 * MIB,), 2, dtype=torch.uint8, pin_memory=True) for _ in range(4)]
    assert holds(result, 1)
    del later
    torch._C._host_emptyCache()
    assert pinned.stats()["live_bytes"] == before


def test_a_data_loader_pins(torch):
    loader = torch.utils.data.DataLoader(range(64), batch_size=8, num_workers=1, pin_memory=True)
    batches = [each.cuda(non_blocking=True) for each in loader if each.is_pinned()]
    assert torch.cat([each.cpu() for each in batches]).tolist() == list(range(64))


def test_history_opens_in_pytorchs_viewer(torch, tmp_path):
    viewer = pytest.importorskip("torch.cuda._memory_viz")
    torch.cuda.memory._record_memory_history(stacks="python")
    try:
        kept = empty(torch, 3 * MIB + 1)
        gone = empty(torch, 70 * MIB).data_ptr()
        torch.cuda.memory._dump_snapshot(tmp_path / "snapshot.pickle")
    finally:
        torch.cuda.memory._record_memory_history(None)
    snapshot = pickle.loads((tmp_path / "snapshot.pickle").read_bytes())
    trace = snapshot["device_traces"][0]
    assert [(each["action"], each["addr"]) for each in trace[:4]] == [
        ("alloc", kept.data_ptr()),
        ("alloc", gone),
        ("free_requested", gone),
        ("free_completed", gone),
    ]
    assert any(frame["filename"] == __file__ for frame in trace[0]["frames"])
    assert any(each["action"] == "segment_unmap" and each["addr"] == gone for each in trace)
    segments = [each for each in snapshot["segments"] if each["device"] == 0]
    assert sum(each["total_size"] for each in segments) == torch.cuda.memory_reserved()
    assert sum(each["allocated_size"] for each in segments) == torch.cuda.memory_allocated()
    assert "total_allocated" in viewer.segsum(snapshot)
    assert "70.0MiB" in viewer.trace(snapshot)
    assert "<script" in viewer.trace_plot(snapshot)


def test_the_profiler_sees_allocations(torch):
    activities = [torch.profiler.ProfilerActivity.CPU]
    with torch.profiler.profile(activities=activities, profile_memory=True) as profile:
        kept = empty(torch, 5 * MIB)
    assert kept.numel() in [each.device_memory_usage for each in profile.events()]


def test_a_buffer_becomes_a_tensor_in_stream_order(torch):
    writer = torch.cuda.Stream()
    with pagequilt.StagingBuffer(pagequilt.Device.shared(), MIB) as staged:
        memoryview(staged)[:] = b"\7" * MIB
        block = pagequilt.Pool.shared().allocate(MIB, writer)
        with torch.cuda.stream(writer):
            hold_up(torch)
        staged.to_device(block)
        tensor = torch.from_dlpack(block)
        assert tensor.data_ptr() == block.address
        block.free()
        assert holds(tensor, 7)


@needs_kernels
def test_cudnn_benchmark(torch):
    images, weights = torch.randn(8, 16, 40, 40), torch.randn(32, 16, 3, 3)
    on_device = weights.cuda().requires_grad_()
    with torch.backends.cudnn.flags(enabled=True, benchmark=True, allow_tf32=False):
        result = torch.conv2d(images.cuda(), on_device)
        result.sum().backward()
    torch.testing.assert_close(result.cpu(), torch.conv2d(images, weights), atol=1e-2, rtol=1e-2)
    assert on_device.grad.isfinite().all()


def test_a_busy_external_stream_reuses_its_own_tensors(torch):
    theirs = pagequilt.Stream(pagequilt.Device.shared())
    with torch.cuda.stream(torch.cuda.ExternalStream(theirs.handle)):
        hold_up(torch)
        empty(torch, 64 * MIB)
        reserved = torch.cuda.memory_reserved()
        for _ in range(10):
            empty(torch, 64 * MIB)
    assert torch.cuda.memory_reserved() == reserved
    torch.cuda.synchronize()
