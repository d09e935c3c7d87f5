"""Do spikes, rates and decisions survive fixed point in 18,375 configurations?"""

from pathlib import Path
from typing import Annotated, Literal

import typer

from jaxsnn.cli.corpus import headline, run_rate_sweep
from support import script


def main(
    out: script.Out = Path("out/rate_sweep"),
    drive: Annotated[Literal["constant", "poisson"], typer.Option(help="What makes the neurons fire.")] = "constant",
    arithmetic: Annotated[str, typer.Option(help="What to compare with float64.")] = "Q16.16",
    quick: script.Quick = False,
) -> None:
    """Sweep 35 decays × 35 thresholds × 5 seeds × 3 architectures. The same command resumes."""
    print(headline(run_rate_sweep(out, drive, arithmetic, quick)))
    print(f"Tables and figures are in {out}")


if __name__ == "__main__":
    script.run(main)
