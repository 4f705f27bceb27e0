"""JSON records of the trainer's parameters, as network-set documents hold them and store keys hash them.

Every key here is frozen: changing one changes all store keys. A field that is added to one of these
dataclasses must be added to its record, and left out of it at its default value.
"""

from collections.abc import Mapping
from typing import Any

from confshape.training.architectures import Architecture
from confshape.training.config import Member, Recipe, Warp
from confshape.usercode import Code


def serialize_recipe(recipe: Recipe) -> dict[str, Any]:
    """Return the JSON record of `recipe`."""
    return {
        "architecture": _serialize_architecture(recipe.architecture),
        "optimizer": recipe.optimizer,
        "schedule": recipe.schedule,
        "batch_size": recipe.batch_size,
        "epochs": recipe.epochs,
        "objective": recipe.objective,
        "loss_scale": recipe.loss_scale,
        "warp": recipe.warp and _serialize_warp(recipe.warp),
        "pair_heads": recipe.pair_heads,
        "teacher": recipe.teacher,
        "precision": recipe.precision,
    }


def deserialize_recipe(record: Mapping[str, Any]) -> Recipe:
    """Invert `serialize_recipe`."""
    return Recipe(
        architecture=deserialize_architecture(record["architecture"]),
        optimizer=record["optimizer"],
        schedule=record["schedule"],
        batch_size=record["batch_size"],
        epochs=record["epochs"],
        objective=record["objective"],
        loss_scale=record["loss_scale"],
        warp=record["warp"] and _deserialize_warp(record["warp"]),
        pair_heads=record["pair_heads"],
        teacher=record["teacher"],
        precision=record["precision"],
    )


def serialize_member(member: Member) -> dict[str, Any]:
    """Return the JSON record of `member`."""
    return {
        "classes": member.classes,
        "seed": member.seed,
        "learning_rate": member.learning_rate,
        "weight_decay": member.weight_decay,
        "dropout_1": member.dropout_1,
        "dropout_2": member.dropout_2,
        "user_matrix": member.user_matrix,
        "warp_seed": member.warp_seed,
        "irrelevant": member.irrelevant,
        "distill": member.distill,
        "temperature": member.temperature,
    }


def deserialize_member(record: Mapping[str, Any]) -> Member:
    """Invert `serialize_member`."""
    return Member(
        classes=tuple(record["classes"]),
        seed=record["seed"],
        learning_rate=record["learning_rate"],
        weight_decay=record["weight_decay"],
        dropout_1=record["dropout_1"],
        dropout_2=record["dropout_2"],
        user_matrix=record["user_matrix"] and tuple(map(tuple, record["user_matrix"])),
        warp_seed=record["warp_seed"],
        irrelevant=record["irrelevant"],
        distill=record["distill"],
        temperature=record["temperature"],
    )


def deserialize_architecture(record: Mapping[str, Any]) -> Architecture:
    """Return the architecture in a recipe's record, or in `model.json`, which omits `code` if it has none."""
    return Architecture(
        network=record["network"],
        widths=record["widths"],
        shape=record["shape"],
        outputs=record["outputs"],
        code=Code.from_json(record["code"]) if record.get("code") else None,
        arguments=record["arguments"] if record.get("code") else "",
    )


def _serialize_architecture(architecture: Architecture) -> dict[str, Any]:
    code = architecture.code
    return {
        "network": architecture.network,
        "widths": architecture.widths,
        "shape": architecture.shape,
        "outputs": architecture.outputs,
        "code": code and code.to_json() | {"state": code.state},
        "arguments": architecture.arguments,
    }


def _serialize_warp(warp: Warp) -> dict[str, float]:
    return {"rotation": warp.rotation, "scale": warp.scale, "shear": warp.shear, "shift": warp.shift}


def _deserialize_warp(record: Mapping[str, float]) -> Warp:
    return Warp(
        rotation=record["rotation"], scale=record["scale"], shear=record["shear"], shift=record["shift"]
    )
