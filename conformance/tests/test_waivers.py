"""Waivers excuse what they name, where they say, and nothing else."""

import json
from pathlib import Path

import pytest
from conftest import BUILD, MAPS, PLAIN, STORED


def waive(**fields):
    waiver = {"case": MAPS, "reason": "known"} | fields
    Path("w.json").write_text(json.dumps({"format_version": 1, "waivers": [waiver]}))
    return "--waivers", "w.json"


@pytest.mark.parametrize("defect", ["aliases_differ", "crash"])
def test_a_waived_failure_is_no_plain_pass(conform, defect):
    result = conform(*waive(), only=[MAPS, PLAIN], defect=defect)
    assert result.statuses == {MAPS: "waived", PLAIN: "pass"}
    assert result.report["cases"][0]["waiver"] == "known"
    assert (result.status, result.report["verdicts"]["driver"]) == (0, "waived")


def test_a_stale_waiver_fails_the_run_unless_intermittent(conform):
    stale = conform(*waive(), only=[MAPS])
    assert (stale.status, stale.statuses) == (1, {MAPS: "unexpected_pass"})
    assert conform(*waive(intermittent=True), only=[MAPS]).status == 0


def test_a_waived_lack_is_no_result(conform):
    result = conform(*waive(case="driver.peer.*"), "--require", "peer", only=["driver.peer.*"])
    assert (result.status, set(result.statuses.values())) == (1, {"waived"})


def test_skip_keeps_a_case_from_running_but_is_no_result(conform):
    result = conform(*waive(skip=True), only=[MAPS, PLAIN], defect="kill_the_runner")
    assert (result.status, result.statuses) == (0, {MAPS: "waived", PLAIN: "pass"})
    assert conform(*waive(skip=True), only=[MAPS]).status == 1


@pytest.mark.parametrize(
    ("scope", "status"),
    [
        ({"case": "driver.vmm.*"}, "waived"),
        ({"case": PLAIN}, "fail"),
        ({"case": "*\0nothing"}, "fail"),
        ({"backend": "broken"}, "waived"),
        ({"backend": "cuda"}, "fail"),
        ({"device": "sm_120"}, "waived"),
        ({"device": "*H100*"}, "fail"),
        ({"platform": "wsl2"}, "waived"),
        ({"platform": "linux"}, "fail"),
        ({"kernel_release": "*WSL2*"}, "waived"),
        ({"kernel_release": "2.6.*"}, "fail"),
        ({"driver_release": {"from": "1"}}, "fail"),
        ({"driver_version": {"below": 13000}}, "fail"),
        ({"device": "sm_120", "platform": "linux"}, "fail"),
    ],
)
def test_scope(conform, scope, status):
    result = conform(*waive(**scope), "--profile", "wsl2-no-vmm", only=[MAPS])
    assert result.statuses == {MAPS: status}


@pytest.mark.skipif(not (BUILD / "stand_ins/cuda").exists(), reason="no CUDA headers")
@pytest.mark.parametrize(
    ("versions", "status"),
    [
        ({"from": 12080}, "unexpected_pass"),
        ({"from": 12081}, "pass"),
        ({"below": 12080}, "pass"),
        ({"from": 12000, "below": 12081}, "unexpected_pass"),
    ],
)
def test_a_range_of_drivers_leaves_out_its_end(conform, versions, status):
    stand_in = {"LD_LIBRARY_PATH": str(BUILD / "stand_ins/cuda"), "STAND_IN_VERSION": "12080"}
    result = conform(*waive(driver_version=versions), backend="cuda", only=[MAPS], **stand_in)
    assert result.statuses == {MAPS: status}


@pytest.mark.parametrize(
    ("fields", "named"),
    [
        ({"reason": " "}, "waivers[0].reason"),
        ({"reason": None}, "waivers[0].reason"),
        ({"case": ""}, "waivers[0].case"),
        ({"devcie": "x"}, "devcie"),
        ({"dev\0\x1bice": "x"}, "dev\ufffd?ice is unknown"),
        *(
            ({key: "*" + "[" * 500_000}, f"waivers[0].{key} is longer")
            for key in ("case", "backend", "device", "kernel_release")
        ),
        ({"platform": "windows"}, "linux, wsl2"),
        ({"driver_release": {"from": "580.10", "below": "580.9"}}, "holds no version"),
        ({"driver_release": {"from": 580.1}}, "text in quotes"),
        ({"driver_version": {}}, "needs from"),
    ],
)
def test_a_malformed_waiver_is_refused_by_its_field(conform, fields, named):
    result = conform(*waive(**fields))
    assert result.status == 2
    assert named in result.errors


@pytest.mark.parametrize(
    "text",
    ["", "[]", '{"format_version": 2, "waivers": []}', "[" * 100_000, " " * (2 << 20) + "{}"],
    ids=["empty", "list", "newer", "deep", "large"],
)
def test_a_malformed_file_is_refused_by_name(conform, text):
    Path("w.json").write_text(text)
    result = conform("--waivers", "w.json")
    assert result.status == 2
    assert "w.json" in result.errors


def test_a_long_filter_is_refused_as_a_long_waiver_is(conform):
    assert "limit of 256 bytes" in conform(only=["*" + "[" * 100_000]).errors


def test_a_stored_file_of_format_1_applies(conform):
    result = conform("--waivers", STORED / "waivers.json", "--profile", "wsl2-no-vmm", only=[MAPS])
    assert result.statuses == {MAPS: "waived"}
