"""The command line of `scripts/chaos`."""

import asyncio
import shutil
import signal
import tempfile
from collections import Counter
from pathlib import Path
from time import monotonic

import click

from scripts.chaos_run import checker, plan
from scripts.chaos_run.run import figures, run

SHOWN = 5  # how many violations of each kind are printed


@click.command(context_settings={"help_option_names": ["-h", "--help"], "show_default": True})
@click.option("--seed", default=1, help="Decides the jobs and the faults.")
@click.option("--executions", type=click.IntRange(1), default=100_000, help="At least this many.")
@click.option("--faults", type=click.IntRange(0), default=200)
def main(seed: int, executions: int, faults: int) -> None:
    """Run a fleet on loopback under faults, and check what it did."""
    folder, began = Path(tempfile.mkdtemp(prefix="stele-chaos-")), monotonic()
    struck: Counter[str] = Counter()

    def announce(fault: plan.Fault) -> None:
        struck[fault.kind] += 1
        what = f"{fault.kind}: {fault.target}, {fault.seconds:.1f} s"
        click.echo(f"{monotonic() - began:6.1f} s  {struck.total()}/{faults}  {what}", err=True)

    # Treat the signal like Ctrl-C, so that the fleet is not left running.
    signal.signal(signal.SIGTERM, lambda *_: signal.raise_signal(signal.SIGINT))
    click.echo(f"Seed {seed}. Logs and Redis's data are in {folder}, until the run passes.")
    jobs = list(plan.jobs(seed, executions))
    evidence = asyncio.run(run(folder, jobs, plan.faults(seed, faults), announce))
    violations = checker.check(evidence)

    totals = {"seconds": round(monotonic() - began), "faults": struck.total()}
    for name, count in (totals | figures(evidence) | {"violations": len(violations)}).items():
        click.echo(f"{name:<18}{count:>9,}")
    for kind, count in Counter(violation.kind for violation in violations).items():
        click.echo(f"\n{kind}: {count:,}")
        for violation in [it for it in violations if it.kind == kind][:SHOWN]:
            click.echo(f"  {violation.subject}: {violation.detail[:400]}")
    if violations:
        raise SystemExit(1)
    shutil.rmtree(folder)


if __name__ == "__main__":
    main(prog_name="scripts/chaos")
