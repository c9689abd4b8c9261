"""Summaries of the commands for standalone services."""

from bitspeak.cli.dispatch import Result


def format_check_summary(result: Result) -> str:
    rules = result["rules"]
    lines = []
    for rule in rules:
        status = "ok" if rule["passed"] else "FAILED"
        lines.append(f"{status:<6}  {rule['name']}: {rule['rule']}")
        if rule["problem"]:
            lines.append(f"        {rule['problem']}")
    passed_count = sum(rule["passed"] for rule in rules)
    lines.append(f"It passes {passed_count} of {len(rules)} rules.")
    return "\n".join(lines)


def format_certs_summary(result: Result) -> str:
    return (
        f"Copy {result['folder']} to each machine, keep it private, and pass it as --tls. "
        f"It expires on {result['expires']}."
    )
