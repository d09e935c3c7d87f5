"""The commands. Each reads its options, calls the library and shows the result."""

import re
import sys
import warnings
from collections.abc import Callable, Sequence
from importlib.metadata import version
from pathlib import Path
from typing import Annotated, Any

import typer
from typer import Argument, Option

import jaxsnn as snn
from jaxsnn._util import hosts
from jaxsnn._util.console import one_line_errors
from jaxsnn._util.files import check_replaceable
from jaxsnn._util.paths import owner_of
from jaxsnn.cli.formats import Formats
from jaxsnn.cli.model import Model, open_model
from jaxsnn.cli.options import Backend, Data, Json, Numbers, Overflow, Rounding, Show, with_groups

RUN_VERSION = 1

app = typer.Typer(
    help="Run a spiking network, and find out whether it survives fixed point and how many bits it needs.",
    add_completion=False,
    pretty_exceptions_enable=False,
    rich_markup_mode=None,
    context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 120},
)


def main(args: Sequence[str] | None = None) -> None:
    args = sys.argv[1:] if args is None else args
    with one_line_errors(), warnings.catch_warnings(record=True) as raised:
        try:
            status = app(list(args) or ["--help"], "jaxsnn", standalone_mode=False)
        except typer.TyperException as error:
            raise ValueError(f"{error.format_message().rstrip('.')}; see --help") from None
    for message in dict.fromkeys(str(warning.message) for warning in raised):
        print(f"warning: {message}", file=sys.stderr)
    if status:
        sys.exit(status)


def command(function: Callable[..., None]) -> Callable[..., None]:
    first_sentence = re.split(r"\.(?:\s|$)", str(function.__doc__))[0]
    return app.command(short_help=first_sentence)(with_groups(function))


def _check_outputs_differ(out: Path | None, show: Show) -> None:
    if out and show.plot and out.resolve() == show.plot.resolve():
        raise ValueError(f"--out and --plot are both {out}; expected a name for each")


@app.callback(invoke_without_command=True)
def _version(wanted: Annotated[bool, Option("--version", help="Show the version and exit.")] = False) -> None:
    if wanted:
        print(f"jaxsnn {version('jaxsnn-engine')}")
        raise typer.Exit


@command
def info(model: Model, numbers: Numbers, json: Json = False) -> None:
    """List a network's inputs, populations, projections and parameters. Count the memory that they take."""
    from jaxsnn.cli.describe import describe_network

    opened = open_model(model)
    Show(json)(*describe_network(opened, numbers.arithmetic(opened.net, "float32")))


@command
def run(
    model: Model,
    data: Data,
    numbers: Numbers,
    show: Show,
    out: Annotated[Path | None, Option(metavar="FILE", help="A .npz file whose `output` is [steps, neurons].")] = None,
    record: Annotated[list[str] | None, Option(metavar="PATH", help="Also keep a variable, such as out.v.")] = None,
    backend: Backend = None,
) -> None:
    """Run a network in one arithmetic. The plot is a raster."""
    from jaxsnn._util.numpy_files import array_names, write_arrays
    from jaxsnn.cli.describe import describe_run
    from jaxsnn.cli.job import open_job

    if record and not out:
        raise ValueError("--record needs --out FILE to keep the variable in")
    _check_outputs_differ(out, show)
    job = open_job(model, data, out, scored=True)
    if out:
        check_replaceable(out, lambda path: array_names(path)[:2] == ["version", "output"])
    if out and not job.decision:
        raise ValueError(f"the network has no single output; pass --decision with one of {list(job.net.populations)}")
    arithmetic, output = numbers.arithmetic(job.net, "float32"), [job.decision] if job.decision else []
    kept = {path: snn.Record(path) for path in [*output, *(record or [])] if out}
    records = {**job.spikes("digest"), **kept}.values()
    done = snn.simulate(job.net, job.inputs, arithmetic, record=records, mean=output, progress=True)
    if out and hosts.is_first():
        trace, own = done.traces[output[0]], arithmetic.at(owner_of(output[0]))
        has_words = isinstance(own, snn.Fixed) and trace.dtype.kind == "i"
        arrays = {"version": RUN_VERSION, "output": own.decode(trace) if has_words else trace}
        write_arrays(out, arrays | {path: done.traces[path] for path in record or []}, compress=True)
    result = job.with_mapping(arithmetic, *describe_run(job, done, arithmetic))
    show(*result, lambda: job.raster(arithmetic, f"Spikes in {arithmetic}"))


@command
def explain(model: Model, data: Data, numbers: Numbers, json: Json = False, backend: Backend = None) -> None:
    """Tell how `run` would execute a network, and why."""
    from jaxsnn.cli.job import open_job

    job = open_job(model, data)
    arithmetic, digests = numbers.arithmetic(job.net, "float32"), job.spikes("digest").values()
    plan = snn.explain(job.net, job.inputs, arithmetic, record=digests, mean=job.decision or ())
    Show(json)(f"{job}\n{plan}", vars(plan) | job.size)


@command
def compare(
    model: Model,
    data: Data,
    numbers: Numbers,
    show: Show,
    margins: Annotated[bool, Option("--margins", help="Add the threshold margins, as predictors.")] = False,
    backend: Backend = None,
) -> None:
    """Compare fixed point with float64: spikes, rates and the decision. The plot shows where they first differ."""
    from jaxsnn.cli.job import open_job

    job = open_job(model, data, scored=True)
    arithmetic = numbers.arithmetic(job.net)
    report = snn.compare(job.net, job.inputs, arithmetic, decision=job.decision, margins=margins, progress=True)
    accuracy, lines = {}, []
    if job.labels is not None:
        fixed, float64 = job.accuracy(report.decision), job.accuracy(report.reference_decision)
        accuracy = {"accuracy_fixed": fixed, "accuracy_float64": float64}
        lines = [f"  {'accuracy':<20}{fixed:.2f}% against {float64:.2f}%"]

    def draw() -> Any:
        found = report.divergence()
        return found.plot() if found else job.raster(arithmetic, f"Identical spikes in {arithmetic} and float64")

    text = "\n".join(map(str, [job, report, *lines]))
    show(*job.with_mapping(arithmetic, text, report.as_dict() | accuracy | job.size), draw)


@command
def certify(model: Model, data: Data, numbers: Numbers, show: Show, backend: Backend = None) -> None:
    """Prove that fixed point gives the same spikes. The plot marks where the proof stops."""
    from jaxsnn.cli.job import open_job

    job = open_job(model, data)
    proof = snn.certify(job.net, job.inputs, numbers.arithmetic(job.net), decision=job.decision, progress=True)

    def draw() -> Any:
        if (at := proof.failure) is None:
            return job.raster("float64", f"Spikes certified for {proof.arithmetic}")
        return job.raster("float64", f"The proof for {proof.arithmetic} stops at step {at.step}", at.sample, at.step)

    show(f"{job}\n{proof}", proof.as_dict() | job.size, draw)


@command
def bits(
    model: Model,
    data: Data,
    show: Show,
    keep: Annotated[
        str, Option(metavar="LEVEL", help="What must survive: spikes, rates, decisions or accuracy.")
    ] = "spikes",
    correlation: Annotated[float, Option(help="The rate correlation that counts as kept.")] = 0.99,
    share: Annotated[float, Option(help="The share of the samples that must be kept.")] = 0.99,
    within: Annotated[float | None, Option(metavar="POINTS", help="The accuracy that may be lost. Default: 1.")] = None,
    fine_tune: Annotated[int, Option(metavar="EPOCHS", help="For accuracy: train on in the chosen formats.")] = 0,
    out: Annotated[Path | None, Option(metavar="FILE", help="Save the quantized network, as a .snn file.")] = None,
    rounding: Rounding = None,
    overflow: Overflow = None,
    backend: Backend = None,
) -> None:
    """Find the shortest words that keep spikes, rates, decisions or accuracy.

    For accuracy, each layer gets its own formats, and products are rounded to the nearest word by default.
    """
    from jaxsnn._util.numpy_files import array_names
    from jaxsnn.cli.job import open_job

    _check_outputs_differ(out, show)
    job = open_job(model, data, out, scored=keep == "accuracy")
    if keep == "accuracy" and job.decision and job.labels is None:
        raise ValueError("--keep accuracy needs --input with labels, such as a .npz file with an array `labels`")
    if out:
        check_replaceable(out, lambda path: array_names(path)[:1] == ["manifest"])
    found: Any = snn.find_bits(
        job.net,
        job.inputs,
        keep=keep,
        correlation=correlation,
        share=share,
        decision=job.decision,
        labels=job.labels,
        within=within,
        fine_tune=fine_tune,
        rounding=rounding,
        overflow=overflow or "saturate",
        progress=True,
    )
    saved = out and found.format is not None
    if out and saved and hosts.is_first():
        snn.save(found.net if keep == "accuracy" else snn.quantize(job.net, found.format), out)
    show(f"{job}\n{found}" + f"\nSaved {out}" * bool(saved), found.as_dict() | job.size, found.plot)
    if out and not saved:
        raise ValueError(f"no format keeps the {keep}, so {out} was not written")


@command
def sweep(
    model: Model,
    data: Data,
    formats: Formats,
    show: Show,
    grid: Annotated[
        list[str] | None,
        Option(metavar="AXIS", help="PATH=LOW:HIGH:COUNT or PATH=A,B,C, once per axis. `info` lists the paths."),
    ] = None,
    out: Annotated[Path | None, Option(metavar="DIR", help="Keeps the results. The same command resumes.")] = None,
    corpus: Annotated[bool, Option("--corpus", help="Run the study of 18,375 configurations, with no MODEL.")] = False,
    drive: Annotated[str, Option(help="Of the corpus: constant or poisson.")] = "constant",
    quick: Annotated[bool, Option("--quick", help="Run the corpus at a small size, in seconds.")] = False,
    backend: Backend = None,
) -> None:
    """Compare fixed point with float64 over a grid of parameter values, formats and rounding rules."""
    if corpus and (model != Model() or data != Data() or grid or show.plot):
        raise ValueError("--corpus has its own networks, inputs, grid and figures; pass it no MODEL or such option")
    if not corpus and (quick or drive != "constant"):
        raise ValueError("--drive and --quick are options of --corpus")
    if corpus and len(formats.each()) > 1:
        raise ValueError("--corpus studies one format and one rounding rule at a time")
    if not corpus and not (model.model and (grid or len(formats.each()) > 1)):
        raise ValueError("pass a MODEL and --grid PATH=LOW:HIGH:COUNT or several formats, or --corpus for the study")
    from jaxsnn.cli.job import open_job
    from jaxsnn.cli.sweeping import parse_grid, sweep_corpus, sweep_grid

    if corpus:
        sweep_corpus(out or Path("rate_sweep"), drive, formats.each()[0].arithmetic(None), quick, show)
    else:
        axes, job = parse_grid(grid or []), open_job(model, data)
        sweep_grid(job, axes, [numbers.arithmetic(job.net) for numbers in formats.each()], out, show)


@command
def audit(
    histories: Annotated[list[Path], Argument(help="Training logs, such as those of fit, Keras or Lightning.")],
    show: Show,
    window: Annotated[int, Option(help="Epochs in the final window.")] = 10,
    accuracy_tolerance: Annotated[float, Option(help="Stable below, in points an epoch.")] = 0.1,
    rate_tolerance: Annotated[float, Option(help="Stable below, in Hz an epoch.")] = 0.05,
    accuracy: Annotated[str | None, Option(help="The column of validation accuracy, if there are several.")] = None,
    accuracy_unit: Annotated[
        str | None, Option(help="percent or fraction. Default: fraction if never above 1.")
    ] = None,
) -> None:
    """Check whether accuracy and firing rate settled in training."""
    found = snn.train.audit_convergence(
        histories, window, accuracy_tolerance, rate_tolerance, accuracy=accuracy, accuracy_unit=accuracy_unit
    )
    text = found.runs.loc[:, :"epoch_99"].to_string(index=False, na_rep="", float_format="{:.4f}".format)

    def draw() -> Any:
        from jaxsnn.train.audit_plots import plot_endpoints, plot_training

        return plot_training(found, *found.summary) if len(found.summary) == 1 else plot_endpoints(found)

    document = {"window": window, "runs": found.runs.to_dict("records"), "models": found.summary}
    show(f"{text}\nSlopes are per epoch, over the final {window}.", document, draw)


@command
def export(
    model: Model,
    data: Data,
    numbers: Numbers,
    out: Annotated[Path, Option(metavar="DIR", help="The folder for the .npz, the hex files and the manifest.")],
    json: Json = False,
    backend: Backend = None,
) -> None:
    """Write integer weights, parameters and test vectors for hardware."""
    from jaxsnn.cli.job import open_job

    job = open_job(model, data, out / "words.npz")
    arithmetic = numbers.arithmetic(job.net)
    if isinstance(arithmetic, snn.chips.Chip):
        files = [*map(str, snn.chips.export(job.net, out, arithmetic, job.inputs))]
        text = f"{arithmetic}, {job}\nWrote {' and '.join(files)}"
        Show(json)(*job.with_mapping(arithmetic, text, {"files": files}))
        return
    manifest = snn.export(job.net, job.inputs, out, arithmetic, progress=True)
    written = f"Wrote manifest.json, words.npz and {len(manifest['arrays'])} hex files to {out}"
    Show(json)(f"{arithmetic}, {job}; {manifest['overflows']:,} overflows\n{written}", manifest)
