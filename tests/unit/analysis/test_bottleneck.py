from analysis.statistics.verdict import diagnose_bottleneck
from bitspeak_core.config.schema import Settings


def test_diagnose_bottleneck_full_run_without_learning_reports_task():
    team = {
        "baselines": {"full_sight": 0, "random": 0, "still": 0},
        "return_mean": 0,
        "gains": {"full_sight": {}},
        "verdict": {"learned": "no"},
    }
    bottleneck, advice = diagnose_bottleneck(team, Settings(), False, [], 2, 5000, None)
    assert bottleneck == "task"
    assert "--ticks 10000" in advice
