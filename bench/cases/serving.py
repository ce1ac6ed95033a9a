"""Cases that evaluate a model or serve requests."""

import random

import torch
from case import MIB, Figures, case, empty, ones, passes


@case()
def empty_cache_each_step() -> Figures:
    """A small job calls empty_cache() after each batch, as many evaluation loops do."""

    def run() -> None:
        for _ in range(5):
            activations = [ones(size * MIB) for size in (96, 96, 48, 48, 24, 24, 64)]
            activations.clear()
            torch.cuda.empty_cache()

    return passes(run)


def evicting_cache(entries: int, least: int, most: int, requests: int) -> Figures:
    """Each request replaces a random entry. No pass is like another."""
    draw = random.Random(0)
    cache: list[torch.Tensor | None] = [None] * entries

    def run() -> None:
        for _ in range(requests):
            slot = draw.randrange(entries)
            cache[slot] = None
            cache[slot] = ones(draw.randrange(least * MIB, most * MIB))

    return passes(run)


@case()
def small_feature_cache() -> Figures:
    """A server keeps six results of 8 to 80 MiB, so the job never leaves 2 MiB pages."""
    return evicting_cache(6, 8, 80, 300)


@case()
def large_feature_cache() -> Figures:
    """A server keeps 32 results of 32 to 512 MiB."""
    return evicting_cache(32, 32, 512, 200)


@case()
def graph_for_each_bucket() -> Figures:
    """Beside 640 MiB of weights, 32 graphs each have their own pool, which is PyTorch's default."""
    weights = ones(640 * MIB)
    source, side = weights[: 6 * MIB], torch.cuda.Stream()
    source.add(1).add(1)
    kept: list[tuple[torch.cuda.CUDAGraph, torch.Tensor]] = []

    def run() -> None:
        if not kept:
            with torch.cuda.stream(side):
                for bucket in range(32):
                    graph = torch.cuda.CUDAGraph()
                    graph.capture_begin()
                    output = source[: 2 * MIB + bucket * MIB // 8].add(1).add(1)
                    graph.capture_end()
                    kept.append((graph, output))
        for graph, _ in kept:
            graph.replay()

    yield from passes(run)


@case()
def request_on_each_stream() -> Figures:
    """16 streams serve requests of random sizes in turn. The host waits for each answer."""
    streams = [torch.cuda.Stream() for _ in range(16)]
    draw = random.Random(0)
    answers: list[torch.Tensor | None] = [None] * len(streams)

    def run() -> None:
        for request in range(96):
            index = request % len(streams)
            with torch.cuda.stream(streams[index]):
                size = draw.randrange(5 * MIB, 24 * MIB)
                hidden = ones(size)
                for _ in range(3):
                    wide = empty(4 * size).fill_(2)
                    hidden = wide[:size].add(hidden)
                    del wide
                answers[index] = hidden
            streams[index].synchronize()

    return passes(run)
