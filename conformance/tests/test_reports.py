"""The forms of a report, merging, and baselines."""

import json
import xml.etree.ElementTree as xml
from html.parser import HTMLParser
from pathlib import Path

import pytest
from conftest import MAPS, PLAIN, SOURCE, STORED

PEER = "driver.peer.shares_plain_memory"
FORMS = ["--report", "r.json", "--junit", "r.xml", "--html", "r.html", "--markdown", "r.md"]


def load(path):
    return json.loads(Path(path).read_text())


class Page(HTMLParser):
    def __init__(self, path):
        super().__init__()
        self.tags, self.links, self.text = set(), [], ""
        self.feed(Path(path).read_text())

    def handle_starttag(self, tag, attributes):
        self.tags.add(tag)
        self.links += [value for name, value in attributes if name in ("href", "src")]

    def handle_data(self, data):
        self.text += data


def test_each_form_says_where_it_ran(conform):
    conform(*FORMS, "--profile", "wsl2-blackwell", only=[PLAIN])
    (run,) = load("r.json")["runs"]
    device = run["device"]
    assert (device["simulated"], device["wsl2"], device["architecture"]) == (True, True, "sm_120")
    for form in ("r.xml", "r.html", "r.md"):
        for fact in (device["name"], device["kernel_release"], run["commit"], "simulated", "WSL2"):
            assert fact in Path(form).read_text(), form


def test_junit_counts_each_kind(conform):
    conform(*FORMS, only=[MAPS, PLAIN, PEER], defect="crash")
    suite = xml.parse("r.xml").find("testsuite")
    assert [suite.get(key) for key in ("tests", "failures", "errors", "skipped")] == list("3011")
    kinds = {case.get("name"): [part.tag for part in case] for case in suite.iter("testcase")}
    assert kinds == {MAPS: ["error"], PLAIN: [], PEER: ["skipped"]}


def test_junit_shows_a_run_without_results_as_an_error(conform):
    conform(*FORMS, only=[PEER])
    assert xml.parse("r.xml").find("testsuite").get("errors") == "1"


def test_text_stays_text(conform):
    label = "<b>'\"&"
    shown = conform(*FORMS, "--label", label, only=[MAPS], defect="markup_in_texts", as_json=False)
    name = '<script>"a" & |b|</script>'
    assert "\x1b" not in shown.output + shown.errors
    assert load("r.json")["runs"][0]["device"]["name"].startswith(name)
    suite = xml.parse("r.xml").find("testsuite")
    assert suite.get("hostname") == label
    assert "]]><script>" in suite.find("testcase/failure").text
    page = Page("r.html")
    assert "script" not in page.tags
    assert name in page.text and label in page.text
    assert page.links and all(link.startswith("#") for link in page.links)
    assert r"\|b\|\</script\>" in Path("r.md").read_text()


@pytest.mark.parametrize(
    "variables",
    [
        ("SLURM_PROCID", "SLURM_STEP_NUM_TASKS", "SLURM_LOCALID"),
        ("OMPI_COMM_WORLD_RANK", "OMPI_COMM_WORLD_SIZE", "OMPI_COMM_WORLD_LOCAL_RANK"),
        ("PMI_RANK", "PMI_SIZE", "MPI_LOCALRANKID"),
    ],
)
def test_ranks_merge_into_one_matrix(conform, variables):
    for rank, defect in enumerate([None, "aliases_differ"]):
        place = dict(zip(variables, [str(rank), "2", str(rank)], strict=True))
        place["PAGEQUILT_CONF"] = "broken.devices=2"
        conform("--device", "local", "--report", "r.json", only=[MAPS], defect=defect, **place)
    parts = ["r.rank0.json", "r.rank1.json", "r.rank0.json"]
    merged = conform("--merge", *parts, "--html", "r.html", backend=None)
    runs = [(run["rank"], run["device"]["index"], run["passed"]) for run in merged.report["runs"]]
    assert runs == [(0, 0, True), (1, 1, False)]
    assert merged.status == 1
    assert "run 2" in Page("r.html").text


def test_a_baseline_fails_a_pass_that_became_anything_else(conform):
    conform("--report", "old.json", only=[MAPS, PLAIN])
    assert conform("--baseline", "old.json", only=[MAPS, PLAIN]).status == 0
    without_vmm = {"only": [MAPS, PLAIN], "PAGEQUILT_CONF": "broken.vmm=off"}
    assert conform(**without_vmm).status == 0
    result = conform("--baseline", "old.json", "--junit", "r.xml", **without_vmm)
    assert result.report["regressions"] == [{"run": 0, "name": MAPS, "now": "unsupported"}]
    assert result.status == 1
    assert xml.parse("r.xml").find("testsuite").get("failures") == "1"


def test_a_device_that_has_gone_is_a_regression(conform):
    flags = ["--device", "all"]
    conform(*flags, "--report", "old.json", only=[PLAIN], PAGEQUILT_CONF="broken.devices=2")
    result = conform(*flags, "--baseline", "old.json", only=[PLAIN])
    assert [each["name"] for each in result.report["regressions"]] == ["having 2 devices"]
    assert result.status == 1


def test_a_merge_is_incomplete_until_it_has_every_rank(conform):
    for rank in "01":
        conform("--report", "%r.json", only=[PLAIN], SLURM_PROCID=rank, SLURM_STEP_NUM_TASKS="2")
    part = conform("--merge", "0.json", "--report", "all.json", backend=None)
    assert (part.status, part.report["verdicts"]["driver"]) == (1, "incomplete")
    assert conform("--merge", "all.json", "1.json", backend=None).status == 0


def test_a_baseline_with_no_case_in_common_is_refused(conform):
    conform("--report", "old.json", only=[MAPS])
    assert conform("--baseline", "old.json", only=[PLAIN]).status == 2


@pytest.mark.parametrize("flag", ["--merge", "--baseline"])
@pytest.mark.parametrize(
    ("spoil", "named"),
    [
        (lambda report: report.update(format_version=2), "format"),
        (lambda report: report.update(runs=[]), "no runs"),
        (lambda report: report["cases"][0].update(run=99), "run 99"),
        (lambda report: report["cases"][0].update(status="fine"), "cases[0].status"),
        (lambda report: report["cases"][0].update(name="a\0b", run=99), "run 99"),
        (lambda report: report["cases"].append(report["cases"][0]), "twice"),
        (lambda report: report["runs"][0]["device"].pop("simulated"), "simulated"),
    ],
)
def test_a_malformed_report_is_refused(conform, flag, spoil, named):
    report = load(STORED / "report.json")
    spoil(report)
    Path("bad.json").write_text(json.dumps(report))
    result = conform(flag, "bad.json", backend=None)
    assert result.status == 2
    assert "bad.json" in result.errors and named in result.errors


def test_verdicts_come_from_the_cases(conform):
    report = load(STORED / "report.json")
    report.update(passed=True, verdicts={"driver": "pass", "library": "pass"})
    Path("flattering.json").write_text(json.dumps(report))
    result = conform("--merge", "flattering.json", backend=None)
    assert (result.status, result.report["verdicts"]["driver"]) == (1, "fail")


@pytest.mark.parametrize(
    "path", [STORED / "report.json", *(SOURCE / "conformance/reports").glob("*.json")], ids=str
)
def test_a_stored_report_opens_whole(conform, path):
    def holds(new, old):
        if isinstance(old, dict):
            return all(key in new and holds(new[key], value) for key, value in old.items())
        if isinstance(old, list):
            return len(new) == len(old) and all(map(holds, new, old))
        return new == old

    conform("--merge", path, "--report", "again.json", backend=None)
    assert holds(load("again.json"), load(path))
