"""The tables of a sweep's report."""

from analysis.report.tables import format_latex
from analysis.sweeps.contrasts import compute_contrasts
from analysis.sweeps.tables import tabulate_contrast


def test_tabulate_contrast_undefined_metric_keeps_its_row():
    base_row = {"team": "a", "eval_fault": "as trained", "error": None, "limits": {}}
    topsims_by_bits = {2: [None, None], 4: [1.0, 2.0], 8: [3.0, None]}
    rows = [
        base_row | {"bits": bits, "seed": seed, "topsim": topsim}
        for bits, topsims in topsims_by_bits.items()
        for seed, topsim in enumerate(topsims)
    ]
    (contrast,) = compute_contrasts(rows, ["bits"])
    text_rows, _ = tabulate_contrast(contrast)
    assert [(bits, seeds, difference) for bits, seeds, _, difference in text_rows[1:]] == [
        ("2", "0", "–"),
        ("4", "2", "reference"),
        ("8", "1", "2.00"),
    ]


def test_format_latex_special_characters_are_escaped():
    lines = format_latex([["a"], [r"[8] \input{x} 5% ~^<"]]).splitlines()
    expected = r"{[}8] \textbackslash{}input\{x\} 5\% \textasciitilde{}\textasciicircum{}$<$ \\"
    assert lines[3] == expected
