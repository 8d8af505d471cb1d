"""The models, by name."""

from coverslip.errors import CoverslipError, suggest
from coverslip.learn.abmil import Abmil
from coverslip.learn.logistic import Logistic
from coverslip.learn.model import Model
from coverslip.learn.trainer import Trainer

MODELS: dict[str, Model] = {"abmil": Trainer(Abmil), "logistic": Logistic()}
FOR_BAGS, FOR_VECTORS = ["abmil", "logistic"], ["logistic"]


def model_names(names: list[str]) -> list[str]:
    for name in names:
        if name.casefold() not in MODELS:
            raise CoverslipError(f"There is no model {name!r}. {suggest(name, MODELS)}")
    return list(dict.fromkeys(name.casefold() for name in names))
