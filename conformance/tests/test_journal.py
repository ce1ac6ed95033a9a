"""A run that is cut off can go on."""

import json
import signal
from pathlib import Path

import pytest
from conftest import BROKEN, MAPS, PLAIN, STORED

EARLIER = "driver.device.describes_itself"
THREE = [EARLIER, MAPS, PLAIN]


@pytest.mark.parametrize("flags", [[], ["--journal", "j"]])
def test_a_reboot_costs_one_case(conform, flags):
    assert conform(*flags, only=THREE, defect="kill_the_runner").status == -signal.SIGKILL
    # The first case would fail now, if it ran again.
    result = conform(*flags, "--resume", only=THREE, defect="info_overruns")
    assert result.statuses == {EARLIER: "pass", MAPS: "crash", PLAIN: "pass"}
    assert result.status == 1


def test_an_interruption_costs_none(conform):
    stopped = conform(only=THREE, defect="interrupt_the_runner")
    assert stopped.statuses == {EARLIER: "pass", MAPS: "not_run", PLAIN: "not_run"}
    assert stopped.report["verdicts"]["driver"] == "incomplete"
    assert stopped.status == 1
    resumed = conform("--resume", only=THREE)
    assert resumed.statuses == dict.fromkeys(THREE, "pass")
    assert resumed.report["runs"][0]["seed"] == stopped.report["runs"][0]["seed"]
    assert not list(Path("state").rglob("*.journal"))


def test_a_finished_journal_is_not_replayed(conform):
    assert conform("--journal", "j", only=[MAPS]).status == 0
    result = conform("--journal", "j", "--resume", only=[MAPS], defect="aliases_differ")
    assert result.statuses == {MAPS: "fail"}


def test_a_rebuilt_plug_in_cannot_resume(conform):
    Path("b.so").write_bytes(BROKEN.read_bytes())
    conform("--journal", "j", backend="./b.so", only=THREE, defect="kill_the_runner")
    Path("b.so").write_bytes(BROKEN.read_bytes() + b"changed")
    assert conform("--journal", "j", "--resume", backend="./b.so", only=THREE).status == 2


def test_an_earlier_pass_does_not_outlive_a_reboot(conform):
    assert conform("--report", "r.json", only=THREE).status == 0
    conform("--report", "r.json", only=THREE, defect="kill_the_runner")
    assert json.loads(Path("r.json").read_text())["verdicts"]["driver"] == "incomplete"


def test_a_torn_last_line_is_dropped(conform):
    conform("--journal", "j", only=THREE, defect="kill_the_runner")
    Path("j").write_bytes(Path("j").read_bytes()[:-9])
    assert conform("--journal", "j", "--resume", only=THREE).status == 0


@pytest.mark.parametrize(
    ("flags", "only", "named"),
    [
        ([], THREE, "--resume"),
        (["--resume"], [PLAIN], "another"),
        (["--resume", "--seed", "2"], THREE, "seed"),
    ],
)
def test_an_unfinished_journal_is_not_lost(conform, flags, only, named):
    conform("--journal", "j", "--seed", "1", only=THREE, defect="kill_the_runner")
    before = Path("j").read_bytes()
    result = conform("--journal", "j", *flags, only=only)
    assert result.status == 2
    assert named in result.errors
    assert Path("j").read_bytes() == before


@pytest.mark.parametrize("text", ["notes\n", "no newline", '{"format_version": 1}\n'])
def test_another_file_is_left_alone(conform, text):
    Path("j").write_text(text)
    assert conform("--journal", "j", only=[PLAIN]).status == 2
    assert Path("j").read_text() == text


def test_a_damaged_line_is_named(conform):
    lines = (STORED / "journal.jsonl").read_text().splitlines(keepends=True)
    Path("j").write_text("".join([*lines, "{\n"]))
    assert f"as it is: line {len(lines) + 1}: " in conform("--journal", "j", only=[PLAIN]).errors
