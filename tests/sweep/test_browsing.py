"""The report and MLflow's UI, of real sweeps and in a real browser."""

import base64
import csv
import io
import json
import subprocess
import sys
from contextlib import contextmanager

import numpy as np
import pytest
from PIL import Image

import confshape
from confshape.home import Home
from confshape.results.report import content
from confshape.results.tracking import Tracker
from confshape.store.trial_log import TrialLog
from confshape.sweep import browsing
from confshape.sweep.running import continuation, driver
from tests.support.browser import chromium, visit

NAME = "<i>a</i> 'b' </script>"
CLASSES = ["<img src=x onerror=alert(1)>", "=1+1", "[red]|*c*"]
GRID = {"network": "softmax", "epochs": 2, "optimizer": "sgd", "batch_size": {"values": [16, 64]}}


@pytest.fixture(scope="module")
def browser():
    with chromium() as found:
        yield found


@pytest.fixture
def report(browser, tmp_path):
    """Opens a sweep's report, and checks afterwards that it raised no error and asked for nothing."""

    @contextmanager
    def open_report(name="s", **options):
        address = confshape.report(name, tmp_path / "report.html", **options).as_uri()
        page = visit(browser, address)
        page.wait_for_selector("body[data-ready]")
        yield page
        assert page.errors == []
        assert [url for url in page.requests_made if not url.startswith(("data:", "blob:"))] == [address]
        page.close()

    return open_report


def run(parameters, **keys):
    sweep = {"name": "s", "data": {"train": "digits"}, "parameters": parameters} | keys
    return confshape.run(sweep, progress=False)


def titles(page, part):
    return [each.get_attribute("aria-label") for each in page.locator(f"{part} svg").all()]


def listed(page):
    return [int(row.get_attribute("data-trial")) for row in page.locator("#board tbody tr").all()]


def test_the_report_s_controls(local, report):
    result = run(GRID | {"learning_rate": {"values": [0.01, 0.05, 0.2, 1e38]}}, repeats=2)
    best, ranking = result.trial(result.best), [trial.number for trial in result.ranking]
    with report() as page:
        assert page.inner_text("h1") == f"Take trial {best.number}"
        assert page.inner_text("#command") == "confshape pick s --out model"
        assert confshape.pick("s").lead.describe() in page.inner_text("dl")
        assert {"Search history", "Parameter importance"} < set(titles(page, "#charts"))

        assert listed(page) == ranking
        for _ in range(2):
            page.get_by_role("button", name="trial", exact=True).press("Enter")
        assert listed(page) == list(range(7, -1, -1))
        page.fill("#filter", "batch_size=16, learning_rate<0.1")
        wanted = confshape.leaderboard("s", where=["batch_size=16", "learning_rate<0.1"]).trials
        assert sorted(listed(page)) == sorted(trial.number for trial in wanted) != []
        page.fill("#filter", "")

        other = result.ranking[3]
        page.get_by_role("button", name=f"Compare trial {other.number}").click()
        assert titles(page, "#both") == [f"Trial {trial.number}: test" for trial in (best, other)]
        page.select_option("#first", str(ranking[1]))
        change = confshape.confusion("s", other.number, baseline=ranking[1]).counts
        cells = page.locator("#difference svg > g").first.locator("text").all_text_contents()
        assert list(map(int, cells)) == np.ravel(change).tolist()

        page.get_by_role("button", name=f"Show trial {ranking[-1]}").click()
        assert "It is failed. The network diverged" in page.inner_text("#matrix")


def test_a_cell_leads_to_its_own_samples(local, report):
    result = run({"network": "softmax", "epochs": 1})
    home = Home.find()
    trial_log = TrialLog.read_existing(home, "s")
    test = continuation.stored_data(continuation.stored_definition(trial_log), trial_log, home).sets["test"]
    counts = np.array(result.trials[0].confusion["test"]["counts"])
    mistakes = browsing.findings(home, trial_log).mistakes(result.trials[0])["test"]
    assert {cell: len(rows) for cell, rows in mistakes.items()} == {
        (i, j): counts[i, j] for i, j in np.argwhere(counts) if i != j
    }
    i, j = max(mistakes)
    with report() as page:
        page.get_by_role("button", name=f"{i} called {j}: ").click()
        addresses = [each.get_attribute("src") for each in page.locator("#samples img").all()]
        shown = [Image.open(io.BytesIO(base64.b64decode(each.partition(",")[2]))) for each in addresses]
        assert np.array_equal(shown, test.x[mistakes[i, j], 0])
        assert set(test.y[mistakes[i, j]]) == {i}
        page.keyboard.press("ArrowUp")
        assert page.inner_text("#samples h3") == f"{i - 1} called {j}: {counts[i - 1, j]}"


def test_a_table_with_awkward_names_and_then_without_its_data(local, report, tmp_path, capsys):
    random = np.random.default_rng(0)
    rows = [
        [f"{k % 3 + random.normal():.2f}", random.choice(["<b>", "y"]), CLASSES[k % 3]] for k in range(300)
    ]
    with (tmp_path / "table.csv").open("w", newline="") as file:
        csv.writer(file).writerows([["<u>size</u>", "kind", "label"], *rows])
    parameters = {"model": "pairwise", "network": "softmax", "epochs": 2, "sets": 2}
    parameters["selection"] = {"values": ["whole-set", "train-loss"]}
    parameters["coupling"] = {"values": ["wu-lin-weng", "voting"]}
    result = run(parameters, name=NAME, data={"train": str(tmp_path / "table.csv")})
    with report(NAME) as page:
        assert page.title() == f"{NAME}: confshape report"
        assert page.locator("i, u, b, img").count() == 0
        assert CLASSES[1] in page.locator("#matrix text").all_text_contents()
        assert titles(page, "#pairs") == [f"Trial {result.best}: test error of each pair (%)"]
        assert "validation/error by selection and coupling" in titles(page, "#charts")
        assert page.locator("#samples th").all_inner_texts() == ["sample", "<u>size</u>", "kind"]
        _, size, kind = page.locator("#samples tbody tr").first.locator("td").all_inner_texts()
        assert [f"{float(size):.2f}", kind, page.inner_text("#samples h3").partition(" called")[0]] in rows
    (tmp_path / "table.csv").unlink()
    with report(NAME) as page:
        assert "made without the samples" in page.inner_text("#samples")
    assert "the report shows no samples" in capsys.readouterr().err


OFFSETS = {"network": "softmax", "epochs": 2, "offsets": {"4": {"values": [-1, 0, 1]}}}


def score(config):
    return {"score": config["x"] ** 2}


@pytest.mark.parametrize(
    ("parameters", "keys", "headline", "picture"),
    [
        (OFFSETS, {"metric": ["validation/type_1/4", "validation/type_2/4"]}, "Choose from", "Pareto front"),
        (
            OFFSETS,
            {"data": {"train": "digits", "validation": 0}},
            "No trial is",
            "offsets.4 against test/error",
        ),
        (OFFSETS, {"limits": [{"actual": 7, "max": 0.001}]}, "No trial is", "Search history"),
        (
            GRID | {"epochs": 4, "learning_rate": {"values": [0.001, 0.1]}},
            {"early_terminate": {"type": "halving", "min_epochs": 1, "eta": 4}},
            "Take trial",
            "Learning curves: validation/error",
        ),
        (
            {"x": {"min": -1.0, "max": 1.0}, "y": {"min": 1e-4, "max": 1.0, "log": True}},
            {
                "function": score,
                "data": None,
                "metric": {"name": "score", "goal": "minimize"},
                "method": "random",
                "run_cap": 20,
            },
            "Take trial",
            "score by x and y",
        ),
        ({"network": "softmax"}, {"max_time": "0.001s"}, "No trial is", None),
    ],
    ids=["pareto", "no validation", "limits", "pruned", "function", "nothing done"],
)
def test_every_kind_of_sweep_gets_a_page(parameters, keys, headline, picture, local, report):
    run(parameters, **keys)
    with report(samples=False) as page:
        assert page.inner_text("h1").startswith(headline)
        assert picture in titles(page, "body") if picture else not titles(page, "body")


def test_a_page_that_is_full_keeps_the_leader(local, report, monkeypatch):
    for budget in ("MATRIX_CELLS", "SAMPLE_BYTES", "METRIC_VALUES"):
        monkeypatch.setattr(content, budget, 1)
    result = run(OFFSETS)
    with report() as page:
        assert titles(page, "#both") == [f"Trial {result.best}: test"]
        assert f"confshape show s --trial {result.ranking[1].number}" in page.inner_text("#both")


def test_mlflow_s_ui_leads_from_the_summary_to_the_best_run_s_matrix(local, browser, monkeypatch):
    monkeypatch.setattr(driver, "Tracker", Tracker)
    name = "lr (v2) *www.example.org*"
    result = run(OFFSETS, name=name)
    command = [sys.executable, "-m", "confshape", "ui", "--json"]
    with subprocess.Popen(command, stdout=subprocess.PIPE, text=True) as server:
        try:
            page = visit(browser, json.loads(server.stdout.readline())["url"])
            page.get_by_role("link", name=name, exact=True).first.click()
            page.get_by_role("link", name=f"Summary: take trial {result.best}").click()
            page.get_by_text("Show more").click()
            page.wait_for_function(
                """document.querySelector('img[src$="confusion.png"]')?.naturalWidth > 400"""
            )
            assert page.locator("samp").last.inner_text() == f"confshape report '{name}'"
            assert page.locator('a[href*="example.org"]').count() == 0
            link = page.get_by_role("link", name=str(result.best), exact=True).first
            page.goto(link.evaluate("link => link.href"))
            source = f"run_uuid={confshape.show(name).trial(result.best).run_id}&path=confusion/test.png"
            picture = page.wait_for_selector(f'img[src$="{source}"]')
            page.wait_for_function("picture => picture.naturalWidth > 400", arg=picture)
            assert picture.is_visible()
            page.close()
        finally:
            server.terminate()
