"""What the pool holds for each shape of job, and what it adds to the job's time.

The device is simulated, and has a clock of its own. Only the pool's allowances follow the real one.
"""

import gzip
import json
import os
import re
import subprocess
import sys
import tempfile
import unittest
from pathlib import Path
from random import Random

from shapes import Trace

TRACES = Path(__file__).parents[3] / "bench/traces"
HELD_OUT = (TRACES / "README.md").read_text("utf-8").split("## Held-out jobs")[1]
MIB = 2**20
AFFINITY, PLAIN = "stream_affinity=on", "mode=plain"


def replay(options, paths, work=20):
    said = subprocess.check_output([os.environ["REPLAY_TIMED"], options, str(work), *paths])
    return [json.loads(line) for line in said.splitlines()]


def replay_rows(options, rows, work=20, times=1):
    with tempfile.NamedTemporaryFile("w", suffix=".csv") as trace:
        print("op,id,bytes,stream", *rows, sep="\n", file=trace, flush=True)
        return replay(options, [trace.name] * times, work)


def predicted_peak(*recording):
    command = [os.environ["PAGEQUILT"], "replay", "--backend=host", "--json", *recording]
    return json.loads(subprocess.check_output(command))["peak_held_bytes"]


class Shapes(unittest.TestCase):
    def runs(self, shape, options, work=20, seeds=4, steps=40):
        with tempfile.TemporaryDirectory() as folder:
            paths = [f"{folder}/{seed}.csv" for seed in range(seeds)]
            for seed, path in enumerate(paths):
                flags = f"--seed={seed}", f"--steps={steps}"
                subprocess.check_call([sys.executable, TRACES / "shapes.py", shape, *flags, path])
            return replay(options, paths, work)

    def settles(self, shape, steps, ratio):
        for work in (0, 20):
            start, whole = (self.runs(shape, AFFINITY, work, 8, n) for n in (steps, 40))
            # With work in flight, how often the first steps poll depends on the real clock.
            figure = "moves" if work else "calls"
            for early, run in zip(start, whole, strict=True):
                self.assertEqual(run["first"][figure], early["first"][figure], run)
                self.assertLessEqual(run["first"]["held"], ratio * run["live"], run)

    def test_a_job_with_fixed_shapes_calls_no_driver_after_its_third_step(self):
        self.settles("fixed_step", 3, 1.03)

    def test_a_job_whose_outputs_outlive_their_step_settles_too(self):
        self.settles("kept_outputs", 16, 1.05)

    def test_a_job_whose_large_blocks_borrow_small_pages_settles_too(self):
        activations = [each * 2 * MIB for each in (3, 1, 4, 1)] * 12
        weights = [each * MIB for each in (3, 1, 4, 4)] * 12
        trace, outputs, runs = Trace(), [], []
        for size in 3 * weights:
            trace.allocate(size)
        for step in range(1, 61):
            saved, gradients = [], []
            for size in activations:
                scratch = trace.allocate(size)
                saved.append(trace.allocate(size))
                trace.free([scratch])
            old, outputs = outputs, [trace.allocate(4_096_000)]
            trace.free(old)
            incoming = trace.allocate(activations[-1])
            for size, weight in zip(activations[::-1], weights[::-1], strict=True):
                outgoing = trace.allocate(size)
                gradients.append(trace.allocate(weight))
                trace.free([incoming, saved.pop()])
                incoming = outgoing
            trace.free([incoming])
            trace.free([trace.allocate(size) for size in weights] + gradients)
            if step in (20, 60):
                runs += replay_rows(AFFINITY, trace.rows[1:])
        self.assertEqual(runs[0]["first"]["moves"], runs[1]["first"]["moves"])
        self.assertLess(runs[1]["first"]["held"], 1.06 * runs[1]["live"])

    def holds(self, runs, ratio, spare=0):
        for run in runs:
            self.assertLessEqual(run["second"]["held"], ratio * run["live"] + spare, run)
            self.assertEqual(run["first"]["waits"] + run["second"]["waits"], 0, run)

    def test_a_job_that_never_quite_repeats_does_not_gather_mappings(self):
        random, due, rows = Random(0), {}, []
        step = [(random.randint(8, 300) * MIB, random.randint(1, 60)) for _ in range(50)]
        for n, (size, life) in enumerate(step * 1500):
            due.setdefault(n + life, []).append(n)
            rows += [f"alloc,{n},{size},0", *(f"free,{each},0,0" for each in due.pop(n, []))]
            if n % 500 == 0:
                rows.append(f"alloc,{10**6 + n},{6 * MIB},0")
        (run,) = replay_rows("page_size=32MiB", rows, work=0)
        self.assertLess(run["first"]["mappings"] * 32 * MIB, 4 * run["first"]["held"])

    def test_streams_hold_two_working_sets_at_most(self):
        for shape in ("turns", "pipeline"):
            for options in ("", AFFINITY, PLAIN, f"{PLAIN},{AFFINITY}"):
                with self.subTest(shape=shape, options=options):
                    self.holds(self.runs(shape, options), 2.1)

    def test_a_pipeline_with_nothing_in_flight_holds_one(self):
        self.holds(self.runs("pipeline", PLAIN, work=0), 1.1)

    def test_slow_streams_overlap_as_they_do_with_no_allocator(self):
        for options in ("", AFFINITY, PLAIN):
            for run in self.runs("turns", options, work=10_000):
                self.assertLess(run["second"]["milliseconds"], 1.02 * run["alone"]["milliseconds"])

    def test_quick_streams_pause_the_host_only_at_first(self):
        rows = (f"{op},1,{256 * MIB},{n % 16}" for n in range(4000) for op in ("alloc", "free"))
        (run,) = replay_rows(AFFINITY, rows, work=500)
        self.assertLess(run["second"]["milliseconds"], 1.02 * run["alone"]["milliseconds"])

    def test_streams_that_could_overlap_pause_the_host_only_at_first(self):
        rows = []
        for turn in range(1500):
            rows += [f"{op},1,{MIB},{turn % 4}" for _ in range(40) for op in ("alloc", "free")]
            rows += [f"{op},1,{2048 * MIB},{turn % 4}" for op in ("alloc", "free")]
        (run,) = replay_rows(AFFINITY, rows, work=40)
        self.assertLess(run["second"]["milliseconds"], 1.02 * run["alone"]["milliseconds"])

    def test_small_blocks_in_borrowed_pages_do_not_keep_the_host_pausing(self):
        rows = []
        for turn in range(3000):
            for size in [MIB if turn >= 2000 else 2048 * MIB] * 40 + [2048 * MIB]:
                rows += [f"{op},1,{size},{turn % 4}" for op in ("alloc", "free")]
        for run in replay_rows(AFFINITY, rows, work=40, times=3):
            self.assertLess(run["second"]["milliseconds"], 1.01 * run["alone"]["milliseconds"])

    def test_overlapping_streams_stop_trading_pages(self):
        with gzip.open(TRACES / "multistream_serve.csv.gz", "rt") as recorded:
            rows = [line.split(",") for line in recorded.read().splitlines()[1:]]
        freed = {block for op, block, _, stream in rows if op == "free" and stream != "0"}
        requests = [",".join(row) for row in rows if row[1] in freed]
        (run,) = replay_rows(AFFINITY, requests * 15)
        self.assertLess(run["second"]["milliseconds"], 1.02 * run["alone"]["milliseconds"])

    def test_streams_that_share_addresses_hold_no_more_than_if_they_did_not(self):
        # PyTorch's expandable segments would hold 2.00, 1.75, 1.60 and 1.78.
        for options in ("", AFFINITY):
            runs = self.runs("replicas", options, work=100)
            for run, ratio in zip(runs, (2.00, 1.75, 1.60, 1.78), strict=True):
                self.holds([run], 1.02 * ratio)

    def test_waits_for_idle_segments_do_not_keep_streams_from_overlapping(self):
        rows = ["alloc,0,2147483648,0"]
        for turn in range(1600):
            sizes = [(8 + 13 * n % 70) * MIB for n in range(12)]
            rows += [f"{op},1,{size},{turn % 4}" for size in sizes for op in ("alloc", "free")]
        (run,) = replay_rows(PLAIN, rows, work=100)
        self.assertLess(run["second"]["milliseconds"], 1.02 * run["alone"]["milliseconds"])

    def test_segments_follow_the_sizes(self):
        self.holds(self.runs("growing", PLAIN), 1.15)
        self.holds(self.runs("plain_survivor", PLAIN), 1.01)

    def test_segments_settle_once_a_job_repeats(self):
        for run in (runs := self.runs("fixed_step", PLAIN)):
            self.assertLess(run["second"]["milliseconds"], run["alone"]["milliseconds"] + 0.1)
        self.holds(runs, 1.15)

    def test_survivors_strand_little(self):
        self.holds(self.runs("survivors", ""), 1.07)
        self.holds(self.runs("survivors", PLAIN), 1.1)

    def test_smaller_blocks_fill_the_gaps_between_large_ones(self):
        self.holds(self.runs("gaps", AFFINITY), 1.07)

    def test_a_recording_replays_to_the_peak_that_it_had(self):
        for shape in ("turns", "pipeline", "replicas"):
            for options in (AFFINITY, PLAIN):
                with (
                    self.subTest(shape=shape, options=options),
                    tempfile.TemporaryDirectory() as to,
                ):
                    subprocess.check_call([sys.executable, TRACES / "shapes.py", shape, f"{to}/in"])
                    (run,) = replay(f"{options},record={to}/", [f"{to}/in"])
                    ratio = predicted_peak(*Path(to).glob("*.csv")) / run["second"]["held"]
                    self.assertAlmostEqual(ratio, 1, delta=0.05)

    def test_replay_predicts_what_the_held_out_jobs_held_on_a_real_device(self):
        rows = re.findall(r"^\| (\w+) \|.* ([\d,]+) \|$", HELD_OUT, re.MULTILINE)
        self.assertEqual(len(rows), len(list(TRACES.glob("held_out/*.gz"))))
        for name, held in rows:
            ratio = predicted_peak(TRACES / f"held_out/{name}.csv.gz") / int(held.replace(",", ""))
            self.assertAlmostEqual(ratio, 1, delta=0.05, msg=name)

    def test_a_small_job_gets_small_pages_and_soon_moves_none(self):
        for work in (0, 20):
            self.holds(runs := self.runs("small_job", "", work), 1.03, spare=8 * MIB)
            self.assertEqual([run["second"]["moves"] for run in runs], [0] * len(runs))

    def test_a_small_job_that_never_repeats_soon_moves_few_pages(self):
        self.holds(runs := self.runs("random_cache", AFFINITY), 1.3, spare=8 * MIB)
        for run in runs:
            self.assertLess(run["second"]["milliseconds"], 1.2 * run["alone"]["milliseconds"], run)
        self.holds(self.runs("random_cache", f"{AFFINITY},slack=0"), 1.1)

    def test_phases_of_small_and_large_blocks_share_their_pages(self):
        for work in (0, 20):
            self.holds(runs := self.runs("phases", AFFINITY, work), 1.01)
            for run in runs:
                self.assertLess(run["second"]["milliseconds"], run["alone"]["milliseconds"] + 1)

    def test_outgrown_pages_go_although_the_host_runs_ahead(self):
        self.holds(self.runs("varying_step", AFFINITY), 1.02)

    def test_blocks_that_replace_each_other_stay_together(self):
        self.holds(self.runs("growing_cache", AFFINITY), 1.21)

    def test_overlapping_streams_hold_little_more_than_their_work_forces(self):
        for options in ("", AFFINITY):
            (run,) = replay(options, TRACES.glob("multistream*.gz"))
            self.assertLess(run["second"]["held"], 1.25 * run["alone"]["least"])

    def test_the_recorded_jobs_with_one_stream(self):
        paths = [each for each in TRACES.glob("*.gz") if "multistream" not in each.name]
        self.holds(replay(AFFINITY, paths), 1.05)
        self.holds(replay(PLAIN, paths), 1.3)


if __name__ == "__main__":
    unittest.main()
