"""maptools sweep"""

import json
from collections.abc import Callable
from pathlib import Path
from typing import Any

import click

from maptools.cli.arguments import FILE, input_shape_option, key_and_value
from maptools.cli.data import image_options
from maptools.cli.terminal import print_table, show_progress
from maptools.core.errors import MaptoolsError
from maptools.core.parsing import split_values
from maptools.data.samples import ImageOptions
from maptools.support.text import printable
from maptools.support.units import counted, plain, with_prefix
from maptools.sweep import sweep
from maptools.sweep.plan import AXES
from maptools.sweep.trade_offs import ENERGY, RATE, accuracy_column

_SWEEP_FILES = (".toml", ".json")
_MOST_SHOWN = 20
_ACCURACIES = {"top1": ("top-1", "{:.2%}"), "snr_db": ("signal", "{:.1f} dB")}


def _list(texts: tuple[str, ...]) -> list[Any] | None:
    return [_value(word) for text in texts for word in split_values(text)] or None


def _value(word: str) -> Any:
    try:
        return json.loads(word.lower() if word.lower() in ("true", "false") else word)
    except (ValueError, RecursionError):
        return word


def _chip_fields(ctx: click.Context, param: click.Parameter, texts: tuple[str, ...]) -> Any:
    fields: dict[str, list[Any]] = {}
    for name, values in map(key_and_value, texts):
        fields.setdefault(name, []).extend(_list((values,)) or [])
    return fields


def _axis_options(command: Callable[..., None]) -> Callable[..., None]:
    for axis in reversed((*AXES[1:], "seed")):
        flag = f"--{axis.replace('_', '-')}"
        # Alone, a switch means what it does for compile.
        is_switch = axis in ("replicate", "reprogram")
        alone: dict[str, Any] = {"is_flag": False, "flag_value": "true"} if is_switch else {}
        command = click.option(
            flag,
            multiple=True,
            callback=lambda ctx, param, texts: _list(texts),
            metavar="[false,true]" if alone else "A,B",
            help=f"Values of compile's {flag}.",
            **alone,
        )(command)
    return command


@click.command()
@click.argument("sources", metavar="MODEL.onnx...|SWEEP.toml", nargs=-1, required=True)
@click.option(
    "-o", "--output", type=FILE, default="sweep.csv", show_default=True, metavar="OUT.csv"
)
@click.option("--chip", multiple=True, metavar="FILE|PRESET", help="Give it once for each chip.")
@_axis_options
@click.option(
    "--set",
    multiple=True,
    callback=_chip_fields,
    metavar="KEY=A,B",
    help="Values of one key of the chip, as in precision.adc_bits=6,8.",
)
@input_shape_option
@click.option("--calibration", metavar="X.npz|FOLDER|random", help="Sample inputs for --quantize.")
@click.option("--data", metavar="TEST.npz|FOLDER", help="Also measure top-1 and top-5 on these.")
@click.option("--classes", metavar="NAMES.txt", help="The model's classes, as for eval.")
@click.option("--analog", is_flag=True, default=None, help="Measure them with analog errors.")
@click.option(
    "--age",
    multiple=True,
    callback=lambda ctx, param, texts: _list(texts),
    metavar="1h,1d",
    help="Measure them at these times after programming. It implies --analog.",
)
@click.option(
    "--against",
    is_flag=True,
    default=None,
    help="Also measure each point's agreement with its model, which needs no labels.",
)
@click.option("--jobs", type=click.IntRange(1), metavar="N", help="[default: one for each core]")
@click.option("--scheduler", metavar="ADDRESS", help="Use this Dask cluster.")
@image_options
def command(
    sources: tuple[str, ...], output: Path, chip: tuple[str, ...], images: ImageOptions, **keys: Any
) -> None:
    """Compile every combination of models and settings, into a table and a plot.

    Run it again after an interruption, and it resumes where it stopped.
    """
    files = [source for source in sources if source.lower().endswith(_SWEEP_FILES)]
    if len(files) > 1:
        raise click.UsageError("give at most one sweep file")
    keys |= {"models": [source for source in sources if source not in files] or None}
    keys |= {"chip": chip or None, "input_shapes": keys["input_shapes"] or None}
    keys |= {"image_size": images.size, "mean": images.mean, "std": images.std}
    with show_progress() as progress:
        rows = sweep(output, *files, progress=progress, **keys)
    failed = [row for row in rows if row["status"] != "ok"]
    if len(failed) == len(rows):
        raise MaptoolsError(
            f"every point failed, as {output} lists; the first: {rows[0]['reason']}"
        )
    _print_best([row for row in rows if row["best"]])
    click.echo(f"\n{counted(len(rows), 'point')}, {len(failed)} failed")
    click.echo(printable(f"saved {output} and {output.with_suffix('.svg')}"))


def _print_best(rows: list[dict[str, Any]]) -> None:
    axes = list(rows[0])[: list(rows[0]).index("status")]
    accuracy = accuracy_column(rows)
    lines = [
        (
            *(row[axis] for axis in axes),
            row["tiles"],
            plain(row["area_mm2"]),
            with_prefix(row[ENERGY], "J"),
            plain(row[RATE]),
            *([_ACCURACIES[accuracy][1].format(row[accuracy])] if accuracy else []),
            row["warnings"],
        )
        for row in rows[:_MOST_SHOWN]
    ]
    click.echo(f"best trade-offs ({len(lines)} of {len(rows)})")
    figures = "tiles", "mm2", "energy", "frames/s", *(_ACCURACIES[accuracy][:1] if accuracy else ())
    print_table([(*axes, *figures, "warnings"), *lines], indent="  ")
