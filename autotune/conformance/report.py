"""What a conformance test found in one op."""

import textwrap
from dataclasses import dataclass, field

_COMMANDS_SHOWN = 3  # This many are printed for one reason on one sample.


@dataclass(frozen=True)
class Failure:
    outcome: str
    reason: str
    command: str
    """A shell command that reproduces the failure."""
    problem: str = ""


@dataclass
class Report:
    family: str
    op: str
    runs: int = 0
    kernels: int = 0
    failures: list[Failure] = field(default_factory=list)
    untested: list[str] = field(default_factory=list)
    """What the samples did not reach on this device."""

    def __str__(self) -> str:
        verdict = f"{len(self.failures)} failed" if self.failures else "passed"
        lines = [f"{self.op}: {verdict} (runs: {self.runs}, kernels: {self.kernels})"]
        lines += [f"  not tested: {what}" for what in self.untested]
        alike: dict[tuple[str, str], list[Failure]] = {}
        for failure in self.failures:
            alike.setdefault((failure.outcome, failure.reason), []).append(failure)
        for (outcome, reason), failures in alike.items():
            lines += ["", textwrap.indent(f"{outcome}: {reason}", "  ")]
            for problem in dict.fromkeys(failure.problem for failure in failures):
                lines += [f"    on {problem}"] if problem else []
                commands = [f.command for f in failures if f.problem == problem]
                lines += [f"      {command}" for command in commands[:_COMMANDS_SHOWN]]
                if more := commands[_COMMANDS_SHOWN:]:
                    lines.append(f"      and {len(more)} more alike, which --json lists")
        return "\n".join(lines)
