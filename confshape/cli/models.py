"""The commands that export a model and use it. Views are imported late, so that --help waits for none."""

import sys
from pathlib import Path
from typing import Annotated

import typer

import confshape
from confshape.cli.options import STANDARD_OUTPUT, AsJson, Name, check_outputs, emit, write_csv
from confshape.errors import InputError

Model = Annotated[
    Path, typer.Argument(metavar="MODEL", help="A folder that `pick` exported.", show_default=False)
]
Data = Annotated[
    str,
    typer.Argument(
        metavar="DATA",
        help="A built-in set, or any data that a sweep can train on.",
        show_default=False,
    ),
]
Inputs = Annotated[
    list[str],
    typer.Argument(
        metavar="INPUT...", help="Images, tables, arrays, or folders of them.", show_default=False
    ),
]
Among = Annotated[
    list[str] | None,
    typer.Option(metavar="A,B", help="Decide between these classes only. Use commas, or repeat the option."),
]
PixelMax = Annotated[
    float | None,
    typer.Option(help="The value of a full pixel in arrays, where their values leave it unclear."),
]


def pick(
    name: Name,
    out: Annotated[Path | None, typer.Option(metavar="DIR", help="Export the model to this folder.")] = None,
    trial: Annotated[
        str | None, typer.Option(metavar="N|RUN_ID", help="Take this trial, not the best.")
    ] = None,
    repeat: Annotated[int, typer.Option(help="Which repeat's model to take.")] = 0,
    settings: Annotated[
        list[str] | None,
        typer.Option("--set", metavar="KEY=VALUE", help="Choose afresh, such as with selection=greedy."),
    ] = None,
    pool: Annotated[
        list[str] | None, typer.Option(metavar="SWEEP", help="Make every network of this sweep a candidate.")
    ] = None,
    onnx: Annotated[bool, typer.Option("--onnx", help="Also write model.onnx.")] = False,
    register: Annotated[str | None, typer.Option(metavar="MODEL", help="Register it in MLflow.")] = None,
    alias: Annotated[str, typer.Option(help="The registered version's alias.")] = "champion",
    as_json: AsJson = False,
) -> None:
    """Export the best model, and say why it is the best."""
    picked = confshape.pick(
        name,
        out,
        trial=trial,
        repeat=repeat,
        overrides=settings or (),
        pool=pool or (),
        onnx=onnx,
        register=register,
        alias=alias,
    )
    emit(as_json, picked, lambda views: views.pick(picked))


def evaluate(model: Model, data: Data, pixel_max: PixelMax = None, as_json: AsJson = False) -> None:
    """Show a model's confusion matrix on labelled data."""
    from confshape.cli.model_views import matrix

    found = confshape.evaluate(model, data, pixel_max=pixel_max)
    emit(as_json, found, lambda _: print(matrix(found)))


def predict(
    model: Model,
    inputs: Inputs,
    among: Among = None,
    pixel_max: PixelMax = None,
    csv: Annotated[
        Path | None, typer.Option(metavar="FILE", help="Write a row for each input as CSV; - prints it.")
    ] = None,
    as_json: AsJson = False,
) -> None:
    """Give each input's label and probabilities."""
    from confshape.cli.prediction_views import Predictions, iterate_csv, iterate_json, iterate_text

    check_outputs(csv, as_json)
    if csv and csv.exists() and any(Path(each).exists() and csv.samefile(each) for each in inputs):
        raise InputError(f"{csv} is an input, which --csv would replace. Name another file.")
    classifier = confshape.load(model)
    names = [name for given in among or () for name in _class_names(given, classifier.parts.labels)]
    samples = classifier.prepare(inputs, pixel_max=pixel_max)
    labels, probabilities = classifier.classify(samples, among=names or None)
    predictions = Predictions(samples, classifier.parts.labels, labels, probabilities)
    if csv:
        write_csv(csv, iterate_csv(predictions))
    if as_json:
        sys.stdout.writelines(iterate_json(predictions, classifier.describe_rule()))
    elif csv != STANDARD_OUTPUT:
        sys.stdout.writelines([f"Wrote {csv}.\n"] if csv else iterate_text(predictions))
        if not classifier.picks_likeliest:
            print(classifier.describe_rule())


def _class_names(given: str, labels: tuple[str, ...]) -> list[str]:
    return [given] if given in labels else [name.strip() for name in given.split(",")]
