"""What a server offers: its model, its templates and its limits."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Self

from pydantic import BaseModel

from repsnet.data.schema import Kind
from repsnet.errors import RepsNetError
from repsnet.inference.metadata import ModelMetadata
from repsnet.inference.replies import NOTICE
from repsnet.inference.templates import Template, own_template, shipped_templates
from repsnet.models.task import Task
from repsnet.serving.jobs import Sampling
from repsnet.serving.limits import QUEUE, Limits
from repsnet.serving.worklist.config import WorklistConfig


class OwnQuestion(BaseModel):
    question: str
    kind: Kind


class ModelInfo(BaseModel):
    model: str  # its fingerprint
    synthetic: bool  # trained on phantoms
    failed_controls: list[str]  # every reply's warnings open with these
    templates: list[str]  # the first is the default
    questions: list[OwnQuestion]  # what it answers when it is asked nothing
    evidence: bool  # whether replies quote retrieved reports
    heatmaps: bool = True  # whether the model can draw them
    earlier: bool = False  # whether it compares with the patient's earlier study
    limits: Limits = Limits()
    notice: str = NOTICE


@dataclass(frozen=True)
class ServerInfo:
    info: ModelInfo
    templates: dict[str, Template]
    queue: int
    task: Task  # all that rewriting a draft needs of the model
    sampling: Sampling
    has_index: bool
    modalities: tuple[str, ...] = ()  # of the model's training images; none if unknown
    worklist: WorklistConfig | None = None
    ingress_replicas: int = 1

    @classmethod
    def of(
        cls,
        fingerprint: str,
        card: ModelMetadata,
        templates: Sequence[Template] = (),
        evidence: bool = True,
        queue: int = QUEUE,
        has_index: bool = True,
        worklist: WorklistConfig | None = None,
        ingress_replicas: int = 1,
    ) -> Self:
        """`templates` are the operator's. One may replace a shipped one of the same name."""
        offered: dict[str, Template] = {}
        for template in filter(None, [own_template(card.task), *templates]):
            if offered.setdefault(template.name, template) is not template:
                raise RepsNetError(f'two templates are named "{template.name}". Rename one.')
        for name, template in shipped_templates(card.task).items():
            offered.setdefault(name, template)
        info = ModelInfo(
            model=fingerprint,
            synthetic=card.synthetic,
            failed_controls=card.failed_controls,
            templates=list(offered),
            questions=[OwnQuestion(question=f.question, kind=f.kind) for f in card.task.fields],
            evidence=evidence and has_index,
            heatmaps=card.heatmaps,
            earlier=card.task.uses_earlier,
        )
        task = Task.model_validate(card.task.model_dump())  # without its caches: Ray pickles it
        sampling, modalities = Sampling.of(card), tuple(card.modalities)
        return cls(
            info, offered, queue, task, sampling, has_index, modalities, worklist, ingress_replicas
        )

    def template(self, wanted: str | Template | None) -> Template:
        """A name is looked up here and nowhere else, so it can never be a path."""
        if isinstance(wanted, Template):
            return wanted
        if not self.templates:
            raise RepsNetError(
                "template: this model has no report of its own, and none is offered for it. Send "
                "the template itself, or ask /v1/answer a question."
            )
        if found := self.templates.get(wanted or self.info.templates[0]):
            return found
        raise RepsNetError(
            f"template: there is none of that name. Use {', '.join(self.templates)}, "
            "or send the template itself."
        )
