"""Choosing cases, devices and backends, and what the exit status says."""

import os
import subprocess

import pytest
from conftest import MAPS, PLAIN

PEER = "driver.peer.shares_plain_memory"


@pytest.mark.parametrize(
    ("flags", "named"),
    [
        (["--filter", "nonesuch*"], "matches no case"),
        (["--filter", ""], "matches no case"),
        (["--filter", f"{PLAIN},nonesuch"], "nonesuch"),
        (["--filter", "driver.stress.*"], "--level stress"),
        (["--exclude", "*"], "leaves no case"),
        (["--level", "slow"], "quick, full, stress"),
        (["--level", "quick", "--duration", "1m"], "--duration"),
        (["--duration", "nan"], "--duration"),
        (["--timeout", "0"], "--timeout"),
        (["--seed", "x"], "--seed"),
        (["--device", "first"], "--device"),
        (["--require", "magic"], "magic"),
        (["--allow", "magic"], "magic"),
        (["--kernels", "magic"], "--kernels"),
        (["--profile", "magic"], "magic"),
        (["--report", "no/such/folder.json"], "no/such"),
        (["--report", "same", "--html", "./same"], "named twice"),
    ],
)
def test_bad_input_exits_2_and_names_the_cause(conform, flags, named):
    result = conform(*flags)
    assert result.status == 2
    assert named in result.errors
    assert result.report["cases"] == []


@pytest.mark.parametrize("backend", ["auto", "cuda", "hip", "./nonesuch.so"])
def test_no_backend_falls_back_to_the_host(conform, backend):
    result = conform(backend=backend, CUDA_VISIBLE_DEVICES="-1", HIP_VISIBLE_DEVICES="-1")
    assert (result.status, result.report["cases"]) == (3, [])


def test_no_device_exits_3(conform):
    assert conform(defect="no_device").status == 3
    assert conform("--device", "1").status == 3


def test_all_unsupported_is_no_success(conform):
    result = conform(only=[PEER])
    assert result.statuses == {PEER: "unsupported"}
    assert result.status == 1
    assert "no case ran to a result" in result.errors


def test_require_turns_a_missing_capability_into_a_failure(conform):
    assert conform(only=[PEER, PLAIN]).status == 0
    assert conform("--require", "vmm", only=[PEER, PLAIN]).status == 0
    for flags in (["--require", "peer"], ["--require"]):
        result = conform(*flags, only=[PEER, PLAIN])
        assert (result.statuses[PEER], result.statuses[PLAIN]) == ("fail", "pass")
        assert result.status == 1


@pytest.mark.parametrize("missing", ["peer", "usage", "kernels"])
def test_require_holds_whichever_cases_run(conform, missing):
    result = conform("--kernels", "copies", "--require", f"vmm,{missing}", only=[PLAIN])
    assert result.statuses == {PLAIN: "pass", f"driver.required.{missing}": "fail"}
    assert result.status == 1


def test_device_all_covers_each(conform):
    report = conform("--device", "all", only=[PEER], PAGEQUILT_CONF="broken.devices=3").report
    assert [run["device"]["index"] for run in report["runs"]] == [0, 1, 2]
    assert [(case["run"], case["status"]) for case in report["cases"]] == [
        (run, "pass") for run in range(3)
    ]


def test_each_level_includes_the_one_before(conform):
    quick, full, stress = (
        set(conform("--list", "--level", level).statuses) for level in ("quick", "full", "stress")
    )
    assert set() < quick < full < stress


def test_a_stress_case_lasts_its_duration(conform):
    (case,) = conform("--duration", "0.8s", only=["driver.stress.threads"]).report["cases"]
    assert case["status"] == "pass"
    assert case["seconds"] >= 0.8


@pytest.mark.parametrize(
    ("profile", "hazard", "case"),
    [
        ("wsl2-spill", "exhaust", "driver.plain.fills_the_device_and_recovers"),
        ("unified-memory", "exhaust", "library.plain.a_full_device_is_explained"),
    ],
)
def test_a_harmful_case_is_opt_in(conform, profile, hazard, case):
    assert conform("--profile", profile, only=[case]).statuses == {case: "not_run"}
    assert conform("--profile", profile, "--allow", hazard, only=[case]).statuses == {case: "pass"}


def test_a_failure_prints_its_calls_and_a_command_that_repeats_it(conform):
    case = "driver.copy.is_exact_at_any_offset"
    first = conform(only=[case], defect="short_copies", as_json=False).output
    assert "COPY-1" in first
    assert "stream_synchronize(device 0" in first
    command = first.split("to run it again: ")[1].splitlines()[0]
    again = subprocess.run(
        command,
        shell=True,
        env=os.environ | {"BROKEN_BACKEND": "short_copies"},
        capture_output=True,
        text=True,
        check=False,
    )
    assert again.returncode == 1
    where = next(line for line in first.splitlines() if "bytes at offset" in line)
    assert where in again.stdout


def test_another_seed_makes_other_choices(conform):
    def message(seed):
        result = conform("--seed", seed, only=["driver.copy.is_exact*"], defect="short_copies")
        return result.report["cases"][0]["message"].splitlines()[-1]

    assert message("1") == message("1") != message("2")


def test_without_kernels_copies_stand_in_and_the_report_says_so(conform):
    result = conform("--kernels", "copies", only=[MAPS, "driver.device.runs_kernels"])
    assert result.statuses == {MAPS: "pass", "driver.device.runs_kernels": "unsupported"}
    assert result.report["runs"][0]["device"]["kernels"] == "copies"
