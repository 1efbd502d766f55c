"""Which backbones a RepsNet needs for its training data, and its decoder's token vocabulary."""

from collections.abc import Iterable, Iterator, Mapping

import torch

from repsnet.data.schema import Case
from repsnet.errors import RepsNetError
from repsnet.models.encoders.backbones import Backbone, build_backbone, fetch_spec
from repsnet.models.encoders.spec import BackboneSpec, Role
from repsnet.models.repsnet.token_vocabulary import spellings, used_tokens
from repsnet.models.task import Task
from repsnet.models.text_targets import TextTargets
from repsnet.settings.schema import Settings


def design(
    settings: Settings, task: Task, cases: Iterable[Case]
) -> tuple[Task, dict[Role, BackboneSpec]]:
    """The task with its decoder's tokens, and each backbone's spec. It fetches no weights."""
    model, mirror, target = settings.model, settings.backbones, TextTargets(task, settings)

    def reports() -> Iterator[str]:
        return (row.answer for case in cases for row in case.examples if row.kind == "open")

    def targets() -> Iterator[str]:
        yield from map(target, reports())
        linked = (case for case in cases if case.study.earlier) if task.uses_earlier else ()
        rows = (row for case in linked for row in case.examples if row.kind == "open")
        yield from (target(row.answer, earlier=True) for row in rows)

    decodes = next(reports(), None) is not None and not task.is_composed(settings)
    if decodes and not model.decoder.backbone:
        raise RepsNetError(
            f"{settings.data} has {sum(1 for _ in reports()):,} open answers, to be "
            f"generated, and {settings.name} has no decoder. Use report-small or caption-small, "
            "or set model.decoder.backbone."
        )
    if settings.train.scst.epochs and not decodes:
        remedy = "Set model.writer=decoder" if "open" in task.kinds_learned else "Set it to 0"
        raise RepsNetError(f"train.scst.epochs: there is no generated text to tune. {remedy}.")
    specs: dict[Role, BackboneSpec] = {
        "vision": fetch_spec("vision", model.vision.backbone, mirror=mirror)
    }
    if model.text.backbone:
        specs["text"] = fetch_spec("text", model.text.backbone, _corpus(cases, task), mirror=mirror)
    if decodes and model.decoder.backbone:
        spec = fetch_spec("decoder", model.decoder.backbone, targets(), mirror=mirror)
        specs["decoder"], tokens = spec, list(range(spec.tokenizer().get_vocab_size()))
        if model.decoder.cut_vocabulary:
            tokens = used_tokens(spec, targets())
        task = task.replaced(tokens=tokens, spellings=spellings(spec, targets()))
    return task, specs


def build_backbones(settings: Settings, specs: Mapping[Role, BackboneSpec]) -> dict[Role, Backbone]:
    """Seeded, and with their published weights unless the settings say otherwise."""
    torch.manual_seed(settings.seed)
    built = {}
    for role, spec in specs.items():
        part = getattr(settings.model, role)
        weights = part.backbone if part.pretrained else None
        built[role] = build_backbone(role, spec, settings.model, weights, mirror=settings.backbones)
    return built


def _corpus(cases: Iterable[Case], task: Task) -> Iterator[str]:
    yield from task.kinds
    for case in cases:
        yield case.study.context or ""
        yield from (text for row in case.examples for text in (row.question, row.answer))
