"""The table of model families. Nothing else outside a family's own package imports it."""

from pkgutil import resolve_name
from typing import TYPE_CHECKING

from repsnet.errors import RepsNetError
from repsnet.settings.schema import Settings

if TYPE_CHECKING:
    from repsnet.models.interface import Model

# By `model.family`. Named and not imported, so that a run loads only its own family's libraries.
FAMILIES = {
    "repsnet": "repsnet.models.repsnet.model:RepsNet",
    "vlm": "repsnet.models.vlm.model:Vlm",
}


def family_of(settings: Settings) -> "type[Model]":
    if (name := settings.model.family) not in FAMILIES:
        raise RepsNetError(f'model.family: there is no "{name}". Use {" or ".join(FAMILIES)}.')
    family: type[Model] = resolve_name(FAMILIES[name])
    return family
