from stages import evaluate
from stages.evaluate.aggregation import Estimate, ResultRow, estimate_mean
from stages.evaluate.metrics.registry import METRICS
from stages.evaluate.report import CaseSummary, EvaluateReport


def make_report(rows, case_count, metric_names=("psnr",)):
    case = CaseSummary(name="000", source="vehicle clip", frames=2, scored=2, length_m=1.0, barred=0)
    return EvaluateReport(
        protocol="clips",
        model=rows[0].name,
        psnr=20.0,
        ssim=0.5,
        size=(128, 72),
        masks=None,
        metrics={name: METRICS[name] for name in metric_names},
        rows=rows,
        sequences=[case] * case_count,
        unavailable={},
        notes=[],
    )


def test_markdown_escapes_markup_in_row_name():
    report = make_report([ResultRow("a|<b>\n[c]"), ResultRow("nearest")], 2, ("psnr", "ssim"))
    assert evaluate.format_markdown(report).splitlines()[0] == r"|  | a\|\<b> \[c] | nearest |"


def test_cell_shows_significant_difference_and_reduced_count():
    metrics = {"psnr": Estimate(20, 19, 21, 5)}
    difference = {"psnr": Estimate(-1, -1.5, -0.5, 5)}
    rows = [ResultRow("a", metrics), ResultRow("b", metrics, difference=difference), ResultRow("c")]
    report = make_report(rows, 8)
    cells = [line[1] for line in evaluate.format_table(report)[1:]]
    assert cells == ["20.00 ± 1.00 (n=5)", "† 20.00 ± 1.00 (n=5)", "-"]
    assert "± is the 95% confidence interval" in evaluate.format_footnotes(report)[0]


def test_two_sequences_print_no_interval():
    row = ResultRow("a", {"psnr": estimate_mean([15.51, 19.63])}, difference={"psnr": estimate_mean([1, 1])})
    markdown = evaluate.format_markdown(make_report([row], 2))
    assert "| 17.57 |" in markdown
    assert not {"±", "†"} & set(markdown)
    assert "Confidence intervals need at least 5 sequences." in markdown
