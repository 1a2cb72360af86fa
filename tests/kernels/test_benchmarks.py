"""The benchmarks' own parts: that the baselines are right, and that the reports say what happened."""

import json

import pytest
import torch

from bench import gpu_check
from bench.loss import formulas, report
from bench.loss.cases import Case
from simreg_kernels.measures import Measure
from tests.kernels.oracle import error, expected, related


@pytest.mark.parametrize("kind", ["dense", "moment"])
@pytest.mark.parametrize(("name", "measure"), [("coscor", Measure.PEARSON), ("cka", Measure.UNBIASED_CKA)])
def test_the_plain_formulas_are_right(kind, name, measure):
    z, h = related(30, dtype=torch.float64)
    value = getattr(formulas, f"{kind}_{name}")(z.requires_grad_()[None], h[None])
    want_value, want_grad, _ = expected(z, h, None, measure)
    assert error(value, want_value) < 1e-10
    assert error(torch.autograd.grad(value, z)[0], want_grad) < 1e-9


def test_the_table_marks_a_loss(tmp_path):
    def entry(contender, seconds):
        info = {"case": Case(64).name, "contender": contender, "backward": True, "peak_bytes": 2**21}
        info |= {"forward_seconds": 1e-3, "forward_bytes": 2**20, "replayed_seconds": 5e-4}
        rates = {"least_flops": 1e6, "least_bytes": 1e5, "product_rate": 1e9, "copy_rate": 1e9}
        return {"extra_info": info | rates, "stats": {"min": seconds}}

    results = tmp_path / "loss.json"
    entries = [entry("SimReg", 4e-3), entry("dense", 2e-3)]
    results.write_text(json.dumps({"benchmarks": entries}))
    assert "| dense | 1.00 | 2.00 | **0.50** | 50% | 1.00 | 2.00 | 0.50 |" in report.write(
        results, "a machine"
    )
    assert (tmp_path / "loss.png").stat().st_size > 0


def test_the_gpu_check_reports_each_way_a_step_can_end(tmp_path):
    stale = tmp_path / "stale.md"
    stale.write_text("an earlier result")
    steps = {
        "good": gpu_check.Step("Good", ["calendar", "2000", "1"]),
        "bad": gpu_check.Step("Bad", ["calendar", "never"], result=stale),
        "absent": gpu_check.Step("Absent", ["calendar"], needs=["no_such_module"]),
    }
    result = tmp_path / "result.md"
    assert gpu_check.check(steps, ["good"], result, 600)
    assert "1 of 3 parts have passed" in result.read_text() and "| bad | not run |" in result.read_text()
    assert not gpu_check.check(steps, ["absent"], result, 600)
    assert not gpu_check.check(steps, ["bad"], result, 600)
    text = result.read_text()
    for words in ("| good | passed", "January 2000", "| bad | failed", "invalid int", "needs no_such_module"):
        assert words in text
    assert "an earlier result" not in text
    assert not gpu_check.check(steps, ["bad", "good"], result, 600)
    assert result.read_text().count("January 2000") == 1
    endless = gpu_check.Step("slow", ["timeit", "import time; time.sleep(600)"])
    assert gpu_check.run(endless, 1).verdict == "stopped after 1 s"


def test_a_rehearsal_launches_a_part_without_a_gpu(tmp_path):
    assert gpu_check.main(["--rehearse", "--part", "routes", "--output", str(tmp_path)]) == 0
    assert "| routes | passed" in (tmp_path / "rehearsal.md").read_text()
