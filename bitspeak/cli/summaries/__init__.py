"""The text that each command prints without `--json`."""

from collections.abc import Callable

from bitspeak.cli.dispatch import Result
from bitspeak.cli.summaries import experiments, logs, runs, services

SUMMARY_FORMATTERS: dict[str, Callable[[Result], str]] = {
    "train": runs.format_train_summary,
    "eval": runs.format_run_summary,
    "watch": runs.format_watch_summary,
    "stress": runs.format_stress_summary,
    "status": runs.format_status_summary,
    "fault": runs.format_fault_summary,
    "analyze": logs.format_analyze_summary,
    "compare": logs.format_compare_summary,
    "export": logs.format_export_summary,
    "sweep": experiments.format_sweep_summary,
    "reproduce": experiments.format_reproduce_summary,
    "check": services.format_check_summary,
    "certs": services.format_certs_summary,
}
