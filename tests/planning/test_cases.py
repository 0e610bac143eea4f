"""The acceptance cases of cases.jsonl, each a project with one file, through the command."""

import json
from pathlib import Path

import pytest
from support import toolchains
from support.plans import pyproject
from support.projects import write

from archbuild.cli.main import main

CASES = [json.loads(line) for line in Path(__file__).with_name("cases.jsonl").read_text().splitlines()]


@pytest.mark.parametrize("case", CASES, ids=lambda case: case["name"])
def test_case(case, tmp_path, monkeypatch, capsys):
    settings = case.get("settings", {})
    if "via" in case:
        monkeypatch.setenv(case["via"], case["targets"])
    else:
        settings = {**settings, "targets": case["targets"]}
    write(tmp_path, {"pyproject.toml": pyproject(settings, case.get("group")), "k.cu": "__global__ void k() {}\n"})
    toolkit = case["toolkit"] if case["toolkit"].startswith("cuda-") else str(toolchains.program(case["toolkit"]))

    status = main(["plan", "--json", "--project", str(tmp_path), "--toolkit", toolkit])

    out, said = capsys.readouterr()
    assert status == case.get("exit", 0), said
    assert [word for word in case.get("says", []) if word not in said] == []
    if status == 0:
        plan = json.loads(out)
        source = plan["sources"]["k.cu"]
        warnings, notes = ({d["code"] for d in plan["diagnostics"] if d["level"] == v} for v in ("warning", "note"))
        assert sorted(source["images"]) == sorted(case["images"])
        assert warnings == set(case["warnings"])
        assert notes >= set(case.get("notes", []))
        assert source["coverage"].items() >= case.get("coverage", {}).items()
