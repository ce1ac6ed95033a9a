"""The device allocator's methods that releases after 2.11 have added."""

import ctypes

import pytest
from conftest import MIB, empty, filled, holds, since


@since(12)
def test_a_request_beyond_the_total_is_a_rejection_if_asked(as_in_pytorch, extension):
    script = """
        import ctypes, os, torch
        calls = ctypes.CDLL(os.environ["EXTENSION"])
        torch.cuda.init()
        calls.observe_rejections()
        kept = torch.empty(64 << 20, dtype=torch.uint8, device="cuda")
        try:
            torch.empty(torch.cuda.mem_get_info()[1], dtype=torch.uint8, device="cuda")
        except torch.OutOfMemoryError:
            stats = torch.cuda.memory_stats()
            print(stats["num_oom_rejections"], stats["num_ooms"])
            # PyTorch 2.14's own allocator does not call the observer.
            if torch.cuda.get_allocator_backend() != "native":
                assert calls.rejected_with_mib_held() == (64 if stats["num_oom_rejections"] else -1)
        torch.cuda.reset_accumulated_memory_stats()
        print(torch.cuda.memory_stats()["num_oom_rejections"])
    """
    conf = "throw_on_cudamalloc_oom:"
    assert as_in_pytorch(script, EXTENSION=extension, PYTORCH_ALLOC_CONF=conf + "True") == [
        "1 0",
        "0",
    ]
    assert as_in_pytorch(script, EXTENSION=extension, PYTORCH_ALLOC_CONF=conf + "False") == [
        "0 1",
        "0",
    ]


@since(13)
def test_each_private_pool_has_its_own_figures(as_in_pytorch):
    script = """
        import torch
        pool = torch.cuda.MemPool()
        key = "reserved_bytes_by_private_pools.{}_{}.".format(*pool.id)

        def show():
            stats = torch.cuda.memory_stats()
            names = ("all.current", "all.peak", "small_pool.allocated", "large_pool.freed")
            print([stats[key + each] >> 20 for each in names if key + each in stats])

        with torch.cuda.use_mem_pool(pool):
            kept = [torch.empty(size, dtype=torch.uint8, device="cuda") for size in (9, 30 << 20)]
        outside = torch.empty(50 << 20, dtype=torch.uint8, device="cuda")
        show()
        del kept, pool
        torch.cuda.empty_cache()
        show()
    """
    assert as_in_pytorch(script) == ["[32, 32, 2, 0]", "[0, 32, 2, 30]"]


@since(13)
def test_a_capture_that_is_only_marked_is_not_broken_by_empty_cache(torch, extension):
    calls, stream = ctypes.CDLL(extension), torch.cuda.Stream()
    source, result = filled(torch, 8 * MIB, 1), filled(torch, 8 * MIB, 0)
    pool = torch.cuda.MemPool()
    with torch.cuda.use_mem_pool(pool):
        empty(torch, MIB)
    with torch.cuda.stream(stream):
        assert calls.begin_marked_capture() == 0
        result.copy_(source)
        del pool
        torch.cuda.empty_cache()
        assert calls.end_marked_capture_and_launch() == 0
    stream.synchronize()
    assert holds(result, 1)


@since(13)
def test_a_storage_gets_its_address_again_in_a_private_pool(torch):
    pool = torch.cuda.MemPool()
    with torch.cuda.use_mem_pool(pool):
        before, storage = (empty(torch, 3 * MIB).untyped_storage() for _ in range(2))
        address = storage.data_ptr()
        storage.resize_(0)
        torch.cuda.empty_cache()
        with pytest.raises(RuntimeError, match="in use"):
            storage._resize_with_addr_(MIB, before.data_ptr())
        storage._resize_with_addr_(3 * MIB, address)
    assert (storage.data_ptr(), storage.nbytes()) == (address, 3 * MIB)

    storage = empty(torch, MIB).untyped_storage()
    address = storage.data_ptr()
    storage.resize_(0)
    with pytest.raises(NotImplementedError, match="allocateWithAddress.*MemPool"):
        storage._resize_with_addr_(MIB, address)
    assert storage.nbytes() == 0


@since(16)
def test_restoring_an_expandable_segment_is_refused_by_name(torch):
    with pytest.raises(NotImplementedError, match="restoreExpandableSegment"):
        torch._C._cuda_restoreExpandableSegment(
            0, (0, 1), False, 1 << 40, 1 << 30, 20 * MIB, 0, [(0, 20 * MIB)]
        )


@since(14)
def test_a_block_has_a_stack_and_takes_annotations(as_in_pytorch):
    script = """
        import torch
        memory = torch.cuda.memory
        memory._record_memory_history(stacks="python")

        def make():
            return torch.empty(1000, dtype=torch.uint8, device="cuda")

        memory._set_memory_metadata("phase")
        kept = make()
        torch._C._cuda_annotateMemory(kept.data_ptr(), "saved")
        print(torch._C._cuda_memoryMetadataSupported(), memory._get_memory_metadata())
        for each in memory._snapshot()["device_traces"][0]:
            if each["action"] in ("alloc", "annotate"):
                print(each["action"], each["addr"] == kept.data_ptr(), each["size"], each["user_metadata"], each["frames"][0]["name"])
        for address in (kept.data_ptr(), kept.data_ptr() + 9, 512):
            frames = torch._C._cuda_allocationTraceback(address)
            print(frames and frames[0]["name"])
    """
    assert as_in_pytorch(script) == [
        "True phase",
        "alloc True 1000 phase make",
        "annotate True 1000 saved <module>",
        "make",
        "None",
        "None",
    ]


@since(16)
def test_a_lazy_clone_is_lazy_on_its_own_stream_only(as_in_pytorch):
    script = """
        import torch
        is_lazy = torch._C._is_cow_tensor
        print(is_lazy(torch.ones(9).cuda()._lazy_clone()))
        source, graph = torch.ones(9).cuda(), torch.cuda.CUDAGraph()
        with torch.cuda.stream(torch.cuda.Stream()):
            print(is_lazy(source._lazy_clone()), is_lazy(torch.ones(9).cuda()._lazy_clone()))
        with torch.cuda.graph(graph):
            first, second = source.clone(), source.clone()
            print(is_lazy(first._lazy_clone()))
        print(is_lazy(second._lazy_clone()))
        with torch.cuda.stream(torch.cuda.Stream()):
            torch.cuda._sleep(500_000_000)
            source.copy_(torch.full((9,), 2.0).pin_memory(), non_blocking=True)
            print(source._lazy_clone().cpu().max().item())
    """
    assert as_in_pytorch(script) == ["True", "False True", "True", "False", "2.0"]


@since(16)
def test_only_a_captured_stream_is_a_capture_context(torch, extension):
    is_captured, source = ctypes.CDLL(extension).is_capture_context, filled(torch, 9, 1)
    seen = [is_captured()]
    with torch.cuda.graph(torch.cuda.CUDAGraph()):
        source.clone()
        seen.append(is_captured())
        with torch.cuda.stream(torch.cuda.Stream()):
            seen.append(is_captured())
    assert [*seen, is_captured()] == [0, 1, 0, 0]
