"""Streams that only read, and frees that cannot tell the current stream. Each test needs a process
of its own, since PyTorch hands the same streams out again."""

import textwrap

import pytest

# `owner` allocates nothing more before the end, so PyTorch's allocator keeps `source` from the rest.
BEFORE = """
    import threading, time, torch
    made_first, owner, other = (torch.cuda.Stream() for _ in range(3))
    ones, twos, result = (torch.full((1 << 26,), v, dtype=torch.uint8).cuda() for v in (1, 2, 0))
    with torch.cuda.stream(owner):
        source = [ones.clone()]
    torch.cuda.synchronize()

    def read(tensor):
        torch.cuda._sleep(2_000_000_000)
        result.copy_(tensor)
"""
AFTER = """
    later = []
    with torch.cuda.stream(other):
        for _ in range(4):
            time.sleep(0.03)
            later.append(twos.clone())
    torch.cuda.synchronize()
    print(result.cpu().unique().tolist())
"""


def program(reading):
    return "".join(map(textwrap.dedent, (BEFORE, reading, AFTER)))


@pytest.mark.parametrize("reader", ["made_first", "torch.cuda.Stream()"])
def test_a_stream_that_only_reads_keeps_a_tensor_that_is_freed_later(as_in_pytorch, reader):
    reading = f"""
        with torch.cuda.stream({reader}):
            read(source[0])
        source.clear()
    """
    assert as_in_pytorch(program(reading)) == ["[1]"]


def test_the_stream_of_a_thread_that_ends_keeps_the_threads_tensors(as_in_pytorch):
    reading = """
        def work():
            tensor = source.pop()
            # The hooks keep the tensor in a thread-local variable, which outlasts all later ones.
            torch.autograd.graph.saved_tensors_hooks(lambda _: tensor, lambda _: tensor).__enter__()
            torch.empty(1, device="cuda")
            torch.cuda.set_stream(torch.Stream("cuda"))
            read(tensor)

        (thread := threading.Thread(target=work)).start()
        thread.join()
    """
    assert as_in_pytorch(program(reading)) == ["[1]"]


def test_a_threads_first_free_may_come_as_it_ends(launch, extension):
    script = """
        import ctypes, os, threading, time, torch
        calls = ctypes.CDLL(os.environ["EXTENSION"])
        torch.cuda.init()
        calls.keep_until_exit()

        def work():
            calls.take_until_thread_ends()
            torch.cuda.current_stream()

        (thread := threading.Thread(target=work)).start()
        # join() returns before the thread's variables go.
        while os.path.exists(f"/proc/self/task/{thread.native_id}"):
            time.sleep(0.01)
        assert torch.cuda.memory_allocated() == 0
    """
    assert launch(script, EXTENSION=extension).split() == ["freed"] * 2


def test_a_capture_can_make_a_stream(as_in_pytorch):
    script = """
        import torch
        source, graph = torch.arange(4).cuda(), torch.cuda.CUDAGraph()
        with torch.cuda.graph(graph):
            origin, side = torch.cuda.current_stream(), torch.cuda.Stream()
            side.wait_stream(origin)
            with torch.cuda.stream(side):
                result = source.clone()
            origin.wait_stream(side)
        source.copy_(torch.arange(4, 8))
        graph.replay()
        print(result.tolist())
    """
    assert as_in_pytorch(script) == ["[4, 5, 6, 7]"]


def test_a_compiled_function_can_make_a_stream(python, launch):
    script = """
        import torch

        @torch.compile(backend="aot_eager")
        def step(values):
            with torch.cuda.stream(torch.cuda.Stream()):
                return values.view(2, 2)

        print(step(torch.arange(4).cuda()).tolist(), dict(torch._dynamo.utils.counters["graph_break"]))
    """
    assert launch(script, both=True) == python("main.py", both=True)
