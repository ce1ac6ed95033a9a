"""`pagequilt run`, on the stand-in for CUDA's driver. ci/rocm/check runs the same program on HIP."""

import os
import re
import shutil
import signal
import subprocess
import tempfile
import unittest
from pathlib import Path

BUILD = Path(os.environ["BUILD"])
COMMAND, PROGRAM = BUILD / "bin/pagequilt", BUILD / "bin/run_program"
STAND_IN = {"LD_LIBRARY_PATH": str(BUILD / "stand_ins/cuda"), "CUDA_VISIBLE_DEVICES": "0"}
SCENARIOS = [
    "churn",
    "queries",
    "mistakes",
    "free_waits",
    "stream_order",
    "reset",
    "ipc",
    "lookups",
    "beside_a_capture",
    "nearly_full",
]


def start(*words, folder=None, **environment):
    return subprocess.run(
        words,
        cwd=folder,
        env=os.environ | STAND_IN | environment,
        capture_output=True,
        text=True,
        timeout=120,
        check=False,
    )


class Run(unittest.TestCase):
    def run_ok(self, *words, **more):
        done = start(COMMAND, "run", *words, **more)
        self.assertEqual(done.returncode, 0, done.stderr)
        return done.stderr

    def test_the_program_passes_on_the_driver_itself(self):
        done = start(PROGRAM, "cuda", *SCENARIOS)
        self.assertEqual((done.returncode, done.stderr), (0, ""))

    def test_it_passes_in_silence_in_both_modes(self):
        for conf in ("", "mode=plain"):
            self.assertEqual(self.run_ok("--conf", conf, "--", PROGRAM, "cuda", *SCENARIOS), "")

    def test_memory_keeps_its_order_without_the_wait_and_with_poison(self):
        self.run_ok("--no-free-sync", PROGRAM, "cuda", "free_keeps_order", "churn", "mistakes")
        self.run_ok(PROGRAM, "cuda", "async_block_needs_no_wait")
        self.run_ok("--conf", "poison=on", PROGRAM, "cuda", "churn")
        done = start(COMMAND, "run", "--no-free-sync", PROGRAM, "cuda", "free_waits")
        self.assertIn("over || !waits", done.stderr)

    def test_a_free_that_fails_can_be_made_again(self):
        failed = 0
        for call in range(1, 120):
            words = f"--conf=faults.fail_call={call}", PROGRAM, "cuda", "frees_again"
            done = start(COMMAND, "run", *words)
            self.assertEqual(done.returncode, 0, done.stderr)
            failed += done.stdout.count("freed again")
        self.assertGreaterEqual(failed, 2)

    def test_the_report_counts_what_was_pooled_and_what_was_not(self):
        said = self.run_ok("--report", PROGRAM, "cuda", "churn", "capture")
        found = re.search(r"\(simulated\), paged: 201 allocations took (\d+) driver calls", said)
        self.assertLess(int(found[1]), 200, said)
        self.assertIn("1 allocations were left to the driver", said)

    def test_mpi_and_several_devices_get_plain_mode_unless_told_otherwise(self):
        for environment in ({"PMIX_RANK": "0"}, {"CUDA_VISIBLE_DEVICES": "0,1"}):
            words = "--report", PROGRAM, "cuda", "queries"
            self.assertIn(" plain: ", self.run_ok(*words, **environment))
            self.assertIn(" paged: ", self.run_ok("--conf=mode=paged", *words, **environment))

    def test_starting_does_not_load_the_management_library(self):
        said = self.run_ok(PROGRAM, "cuda", "queries", LD_DEBUG="files")
        self.assertIn("libcuda", said)
        self.assertNotIn("libnvidia-ml", said)

    def test_a_recording_replays(self):
        with tempfile.TemporaryDirectory() as folder:
            self.run_ok("--conf", "record=job.csv", PROGRAM, "cuda", "churn", folder=folder)
            (trace,) = Path(folder).iterdir()
            replayed = start(COMMAND, "replay", trace, "--backend", "host", "--json")
        self.assertIn('"allocations": 200,', replayed.stdout)

    @unittest.skipUnless(os.environ.get("MPIEXEC"), "there is no MPI")
    def test_two_ranks_exchange_pooled_buffers(self):
        words = COMMAND, "run", "--report", "--", BUILD / "bin/run_mpi_program"
        on_this_machine_alone = {
            "OMPI_ALLOW_RUN_AS_ROOT": "1",
            "OMPI_ALLOW_RUN_AS_ROOT_CONFIRM": "1",
            "OMPI_MCA_rmaps_base_oversubscribe": "1",
            "OMPI_MCA_btl": "self,vader",
            "OMPI_MCA_pml": "ob1",
            "OMPI_MCA_oob_tcp_if_include": "lo",
        }
        done = start(os.environ["MPIEXEC"], "-n", "2", *words, **on_this_machine_alone)
        self.assertEqual(done.returncode, 0, done.stderr)
        self.assertEqual(done.stderr.count("plain: 2 allocations"), 2, done.stderr)

    def test_a_pool_that_cannot_be_made_is_named_and_the_program_goes_on(self):
        said = self.run_ok(PROGRAM, "cuda", "churn", STAND_IN_VERSION="11080")
        self.assertRegex(said, "^pagequilt .* runs without the pool: .*CUDA 11.8.*\n$")

    def test_it_says_so_if_the_pool_served_nothing(self):
        self.assertIn(
            "served nothing", self.run_ok("env", "-u", "LD_PRELOAD", PROGRAM, "cuda", "churn")
        )
        self.assertEqual(self.run_ok("sh", "-c", '"$0" cuda queries; true', PROGRAM), "")

    def test_it_loads_no_cpp_runtime_before_the_programs_own(self):
        mapped = start(COMMAND, "run", "cat", "/proc/self/maps").stdout
        self.assertIn("libpagequilt_run.so", mapped)
        self.assertNotIn("libstdc++", mapped)

    def test_words_status_and_signals_pass_through(self):
        words = ["--", "--help", "a b", "", "--conf", "[x,y]"]
        done = start(COMMAND, "run", "--", "sh", "-c", 'printf "%s|" "$@"; exit 7', "sh", *words)
        self.assertEqual((done.returncode, done.stdout), (7, "|".join(words) + "|"))
        killed = start(COMMAND, "run", "sh", "-c", "kill -TERM $$")
        self.assertEqual(killed.returncode, -signal.SIGTERM)

    def test_bad_input_is_named(self):
        with tempfile.TemporaryDirectory() as folder:
            (script := Path(folder, "script")).write_text("#!/no/such/shell\n")
            script.chmod(0o755)
            for words, said in [
                ([], "name a program"),
                (["no-such-program"], "no program 'no-such-program' on the PATH"),
                ([__file__], "not an executable file"),
                ([script], "cannot run"),
                ([shutil.which("ldconfig", path="/sbin:/usr/sbin")], "linked statically"),
                (["--conf", "limt=1", "true"], "unknown option 'limt'"),
            ]:
                done = start(COMMAND, "run", *words)
                self.assertEqual((done.returncode, done.stderr.count("\n")), (2, 1), done.stderr)
                self.assertIn(said, done.stderr)


if __name__ == "__main__":
    unittest.main()
