from typing import Any

import click

from hpctensor.cli import options
from hpctensor.cli.printing import show


@click.command()
@click.argument("tensor", type=options.FILE)
@click.option("--processes", type=int, required=True, help="How many to plan for.")
@options.cp_job
@options.reading
@options.as_json
@options.quiet
def plan(as_json: bool, **given: Any) -> None:
    """Work out a fit's balance, traffic and memory, without running it.

    \b
    Example:
      hpctensor plan counts.h5 --processes 64 --rank 16
    """
    show(options.call("plan", **given), as_json)
