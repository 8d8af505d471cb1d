"""Which patients an encoder has learned from, so that they are never taken for test patients."""

import json
from collections.abc import Mapping
from dataclasses import replace
from pathlib import Path

import pandas as pd

from coverslip.cohort.link import Cohort
from coverslip.errors import CoverslipError
from coverslip.features.recipe import Recipe, folder_name
from coverslip.features.survey import Survey
from coverslip.store.atomic import write_file
from coverslip.store.keys import mark

_FILE = "hardened-on.json"


def note_in_store(recipes: list[Recipe], store: Path) -> None:
    """The features may later be given without their encoder."""
    for recipe in recipes:
        if marks := recipe.encoder.hardened_on:
            write_file(store / folder_name(recipe.facts) / _FILE, json.dumps(sorted(marks)))


def hardened_on(recipes: list[Recipe], survey: Survey | None = None) -> set[str]:
    """The marks of all that the encoders, or those of stored features, learned from."""
    marks = {own for recipe in recipes for own in recipe.encoder.hardened_on}
    if survey and survey.features:
        sources = survey.source.encoders.values() or [survey.source]
        folders = {sample.path.parent for own in sources for sample in own.samples.values()}
        notes = {above / _FILE for own in folders for above in (own, *own.parents)}
        for path in filter(Path.is_file, notes):
            try:
                marks.update(json.loads(path.read_bytes()))
            except (OSError, ValueError, TypeError):
                raise CoverslipError(f"{path}: is damaged. Run `embed` again.") from None
    return marks


def seen_patients(patients: pd.Series, contents: Mapping[str, str], marks: set[str]) -> set[str]:
    """By their id, or the name or content of any of their files. `patients` is by sample."""
    return {
        patient
        for sample, patient in zip(patients.index, patients, strict=True)
        if marks
        and not marks.isdisjoint(map(mark, (patient, sample, contents.get(sample, sample))))
    }


def with_hardened(cohort: Cohort, survey: Survey, marks: set[str]) -> Cohort:
    patients = cohort.links.set_index("sample")["patient"]
    return replace(cohort, hardened=frozenset(seen_patients(patients, survey.contents, marks)))
