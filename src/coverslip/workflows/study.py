"""The settings file that repeats a run, and where its weights were."""

import os
from typing import Any

import tomli_w

from coverslip.encoders.registry import FOLDER
from coverslip.encoders.weights import parts_of
from coverslip.features.recipe import Recipe
from coverslip.report.pages import versions
from coverslip.settings.study import Study
from coverslip.settings.study_file import PATH_SETTINGS


def encoder_name(recipe: Recipe) -> str:
    """What --encoder takes for it, from any working folder."""
    path = recipe.record.weights.path
    return str(path.parent) if path and recipe.name.startswith(FOLDER) else recipe.name


def weights_places(study: Study, recipes: list[Recipe]) -> dict[str, str]:
    """By encoder, the user's folder in which `predict` looks for its weights."""
    places = {r.name: encoder_name(r) for r in recipes if r.name.startswith(FOLDER)}
    for recipe in recipes if study.weights else ():
        paths = [part.weights.path for part in parts_of([recipe.record])]
        if any(path and study.weights and path.is_relative_to(study.weights) for path in paths):
            places[recipe.name] = str(study.weights)
    return places


def study_file(study: Study, resolved: dict[str, Any]) -> str:
    """Paths inside the output folder are relative, so that a moved folder still works."""

    def portable(path: Any) -> Any:
        if isinstance(path, list):
            return [portable(item) for item in path]
        return os.path.relpath(path, study.out) if path.is_relative_to(study.out) else str(path)

    values = {k: v for k, v in (study.model_dump() | resolved).items() if v not in (None, [])}
    values |= {name: portable(values[name]) for name in PATH_SETTINGS if name in values}
    return tomli_w.dumps(values | {"versions": versions()})
