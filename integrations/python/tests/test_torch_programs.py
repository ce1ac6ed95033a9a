"""Whole programs, each unchanged, under `python -m pagequilt`."""

import pytest
from conftest import SIMULATED, needs_kernels, torch_release

pytestmark = pytest.mark.usefixtures("installed")
LAUNCH = ["-m", "pagequilt", "--strict", "main.py"]


@needs_kernels
def test_training_gives_the_same_losses_to_the_bit(python):
    script = """
        import random, torch
        from torch import nn
        torch.use_deterministic_algorithms(True)
        torch.manual_seed(0)
        layer = nn.TransformerEncoderLayer(256, 4, 1024, batch_first=True)
        model = nn.Sequential(
            nn.Embedding(8000, 256), nn.TransformerEncoder(layer, 4), nn.Linear(256, 8000)
        ).cuda()
        optimizer, dice = torch.optim.AdamW(model.parameters()), random.Random(0)
        print(torch.cuda.get_allocator_backend())
        for _ in range(25):
            tokens = torch.randint(8000, (dice.randint(4, 24), dice.randint(17, 400)))
            tokens = tokens.pin_memory().cuda(non_blocking=True)
            loss = nn.functional.cross_entropy(model(tokens).flatten(0, 1), tokens.flatten())
            loss.backward()
            optimizer.step()
            optimizer.zero_grad()
            print(loss.item().hex())
    """
    workspace = {"CUBLAS_WORKSPACE_CONFIG": ":4096:8"}
    theirs = python("main.py", script=script, **workspace).split()
    ours = python(*LAUNCH, **workspace).split()
    assert (theirs[0], ours[0]) == ("native", "pagequilt")
    assert ours[1:] == theirs[1:]
    assert float.fromhex(ours[-1]) < float.fromhex(ours[1])


def test_a_large_tensor_fits_where_the_driver_refuses_large_allocations(python):
    script = """
        import torch
        sizes = [2**29] * 60 + [7 * 2**29]
        tensors = [torch.empty(size, dtype=torch.uint8, device="cuda") for size in sizes]
        for value, each in enumerate(tensors):
            each[-9:].copy_(torch.full((9,), value, dtype=torch.uint8))
        print([int(each[-9:].cpu().max()) for each in tensors] == list(range(61)))
    """
    profile = {"PAGEQUILT_CONF": "profile=wsl2-blackwell"}
    for theirs in ("", "expandable_segments:True"):
        assert python(*LAUNCH, script=script, PYTORCH_CUDA_ALLOC_CONF=theirs, **profile) == "True"


def test_a_fraction_does_not_lift_the_configured_limit(python):
    script = """
        import torch
        torch.cuda.set_per_process_memory_fraction(0.5)
        torch.empty(3 << 28, device="cuda")
    """
    said = python(*LAUNCH, script=script, status=1, PAGEQUILT_CONF="limit=2GiB")
    assert "torch.OutOfMemoryError" in said


@pytest.mark.parametrize("busy", ["owner", "bystander"])
def test_a_request_that_fits_once_work_has_finished_waits_for_it(python, busy):
    script = f"""
        import torch
        owner, bystander = torch.cuda.Stream(), torch.cuda.Stream()
        with torch.cuda.stream(owner):
            first = torch.empty(700 << 20, dtype=torch.uint8, device="cuda")
        with torch.cuda.stream({busy}):
            torch.cuda._sleep(3_000_000_000)
        done = {busy}.record_event()
        del first
        second = torch.empty(700 << 20, dtype=torch.uint8, device="cuda")
        print(done.query(), torch.cuda.memory_stats()["num_ooms"])
    """
    assert python(*LAUNCH, script=script, PAGEQUILT_CONF="limit=1GiB,patience_ms=10") == "True 0"


def test_a_request_waits_again_for_work_that_another_thread_has_queued_meanwhile(python):
    script = """
        import threading, time, torch
        def use(stream, size, cycles):
            with torch.cuda.stream(stream):
                tensor = torch.empty(size << 20, dtype=torch.uint8, device="cuda")
                torch.cuda._sleep(cycles)
        def meanwhile():
            time.sleep(0.5)
            use(streams[1], 400, 5_000_000_000)
        streams = [torch.cuda.Stream() for _ in range(2)]
        use(streams[0], 500, 3_000_000_000)
        threading.Thread(target=meanwhile).start()
        torch.empty(700 << 20, dtype=torch.uint8, device="cuda")
        print(torch.cuda.memory_stats()["num_ooms"])
    """
    assert python(*LAUNCH, script=script, PAGEQUILT_CONF="limit=1GiB,patience_ms=10") == "0"


def test_a_request_in_a_capture_does_not_wait_twice_for_what_cannot_finish(python):
    script = """
        import torch
        earlier = torch.empty(700 << 20, dtype=torch.uint8, device="cuda")
        with torch.cuda.graph(torch.cuda.CUDAGraph()):
            del earlier
            try:
                torch.empty(700 << 20, dtype=torch.uint8, device="cuda")
            except torch.OutOfMemoryError:
                print(torch.cuda.memory_stats()["num_alloc_retries"])
    """
    assert python(*LAUNCH, script=script, PAGEQUILT_CONF="limit=1GiB,patience_ms=10") == "0"


def test_a_reserve_passes_over_what_a_recorded_stream_still_uses(python):
    script = """
        import torch
        def empty(size):
            return torch.empty(size << 20, dtype=torch.uint8, device="cuda")
        reader, reserve = torch.cuda.Stream(), torch.cuda.MemPool(use_on_oom=True)
        with torch.cuda.use_mem_pool(reserve):
            used, unused = empty(400), empty(400)
        with torch.cuda.stream(reader):
            torch.cuda._sleep(6_000_000_000)
        used.record_stream(reader)
        address = unused.data_ptr()
        del used, unused
        spare = empty(400)
        try:
            empty(400)
        except torch.OutOfMemoryError:
            print(spare.data_ptr() == address)
    """
    assert python(*LAUNCH, script=script, PAGEQUILT_CONF="limit=1GiB,patience_ms=10") == "True"


def test_a_mem_pool_can_be_destroyed_after_the_context_is_lost(python):
    script = """
        import contextlib, torch
        pool = torch.cuda.MemPool()
        with torch.cuda.use_mem_pool(pool):
            kept = torch.empty(9, device="cuda")
        with contextlib.suppress(RuntimeError):
            while True:
                torch.empty(9, device="cuda")
                torch.cuda.empty_cache()
        del kept, pool
        print("alive")
    """
    assert python(*LAUNCH, script=script, PAGEQUILT_CONF="faults.lose_after=500") == "alive"


def test_a_tensor_can_be_freed_during_exit(python):
    # As an extension's static tensor is: after Python, and after the thread's own variables.
    script = """
        import ctypes, torch
        capsule = torch.utils.dlpack.to_dlpack(torch.empty(9, device="cuda"))
        python, address = ctypes.pythonapi, ctypes.c_void_p
        python.Py_IncRef(ctypes.py_object(capsule))
        python.PyCapsule_GetPointer.restype = address
        managed = python.PyCapsule_GetPointer(ctypes.py_object(capsule), b"dltensor")
        deleter = address.from_address(managed + 56)
        print(ctypes.CDLL(None)["__cxa_atexit"](deleter, address(managed), None))
    """
    assert python(*LAUNCH, script=script) == "0"


@pytest.mark.parametrize(
    "call",
    [
        "calls.keep_until_exit()",
        "pool.submit(calls.keep_until_exit).result()",
        "calls.keep_until_thread_ends()",
        "pool.submit(calls.keep_until_thread_ends).result()",
    ],
)
def test_a_block_can_be_freed_after_its_threads_variables_have_gone(python, extension, call):
    script = f"""
        import ctypes, os, torch
        from concurrent.futures import ThreadPoolExecutor
        calls, pool = ctypes.CDLL(os.environ["EXTENSION"]), ThreadPoolExecutor()
        torch.cuda.init()
        torch.cuda.memory._record_memory_history(context=None)
        {call}
        torch.cuda.current_stream()
        calls.name_compile_context()
    """
    assert python(*LAUNCH, script=script, EXTENSION=extension) == "freed"


def test_vllm_all_reduce_can_export_a_graphs_buffers(python):
    script = """
        import ctypes, torch
        source, graph = torch.ones(1 << 21).cuda(), torch.cuda.CUDAGraph()
        with torch.cuda.graph(graph):
            first, buffer = source.clone(), source.clone()
        driver = ctypes.CDLL("libcuda.so.1")
        (segment,) = [each for each in torch.cuda.memory_snapshot(graph.pool()) if each["is_expandable"] is False and each["segment_type"] == "large"]
        print(buffer.untyped_storage()._share_cuda_()[3] == buffer.data_ptr() - segment["address"] > 0)
        if hasattr(driver, "cuPointerGetAttribute"):
            base, range_start = ctypes.c_uint64(), 11
            address = ctypes.c_uint64(buffer.data_ptr())
            assert driver.cuPointerGetAttribute(ctypes.byref(base), range_start, address) == 0
            assert base.value == segment["address"]
            assert driver.cuIpcGetMemHandle(ctypes.create_string_buffer(64), base) == 0
    """
    # The simulated machine has two GPUs, which must be enough.
    choice = {"CUDA_VISIBLE_DEVICES": "0,1"} if SIMULATED else {"PAGEQUILT_PLAIN_GRAPHS": "1"}
    assert python(*LAUNCH, script=script, **choice) == "True"


def test_memory_that_nccl_may_register_stays_in_its_segments(python):
    script = """
        import torch, pagequilt
        for size in (100, 1 << 22, 1 << 26):
            torch.empty(size, device="cuda")
        kept = torch.empty(100, device="cuda")
        print(len(torch.cuda.memory_snapshot()), pagequilt.Pool.shared().stats()["held_bytes"] / 2**20)
        torch.cuda.empty_cache()
        print(len(torch.cuda.memory_snapshot()))
    """
    said = python(*LAUNCH, script=script, TORCH_NCCL_USE_TENSOR_REGISTER_ALLOCATOR_HOOK="1")
    assert said.split() == ["3", "274.0", "1"]


@pytest.mark.xfail(
    torch_release() == (2, 13), reason="it ends a failed capture as it does any", strict=True
)
def test_a_capture_that_fails_gives_its_memory_back(python):
    script = """
        import torch
        source = torch.ones(9).cuda()
        try:
            with torch.cuda.graph(torch.cuda.CUDAGraph()):
                source.clone()
                torch.empty(1 << 28, device="cuda")
                torch.cuda.current_stream().synchronize()
        except RuntimeError:
            print("failed")
        for _ in range(3):
            with torch.cuda.stream(torch.cuda.Stream()):
                torch.empty(1 << 28, device="cuda")
        torch.cuda.empty_cache()
        print(torch.cuda.memory_reserved() < 1 << 26)
    """
    assert python(*LAUNCH, script=script).split() == ["failed", "True"]


@needs_kernels
@pytest.mark.parametrize("registered", ["0", "1"])
def test_nccl_under_torchrun(python, tmp_path, registered):
    script = """
        import os, torch, torch.distributed as dist
        dist.init_process_group(
            "nccl", f"file://{os.getcwd()}/store", rank=0, world_size=1, device_id=torch.device("cuda:0")
        )
        model = torch.nn.parallel.DistributedDataParallel(torch.nn.Linear(1024, 1024).cuda())
        for _ in range(3):
            model(torch.ones(4, 1024, device="cuda")).sum().backward()
        source = torch.arange(1 << 22, device="cuda")
        gathered, graph = torch.empty_like(source), torch.cuda.CUDAGraph()
        with torch.cuda.graph(graph, capture_error_mode="thread_local"):
            dist.all_gather_into_tensor(gathered, source * 2)
            dist.all_reduce(gathered)
        graph.replay()
        torch.cuda.empty_cache()
        right = gathered.equal(source * 2) and bool((model.module.bias.grad == 12).all())
        print(torch.cuda.get_allocator_backend(), right)
        del graph
        dist.destroy_process_group()
    """
    torchrun = ["-m", "torch.distributed.run", "--master-addr=127.0.0.1", "--nproc-per-node=1"]
    said = python(
        *["-m", "pagequilt", *torchrun, f"--master-port=2951{registered}", "main.py"],
        script=script,
        NCCL_SOCKET_IFNAME="lo",
        TORCH_NCCL_USE_TENSOR_REGISTER_ALLOCATOR_HOOK=registered,
    )
    assert said.splitlines()[-1] == "pagequilt True"
