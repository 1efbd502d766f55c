"""The wording of a prompt, which is the same in training and in use, and the training targets."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

from repsnet.data.schema import Example
from repsnet.findings.check import Plan, Statement
from repsnet.models.batch import Findings, Sample
from repsnet.models.interface import Conditioning
from repsnet.models.task import Task
from repsnet.models.text_targets import TextTargets
from repsnet.models.vlm.chat import Chat
from repsnet.settings.schema import Settings
from repsnet.text.answers import normalise_question


class PromptWriter:
    """Writes the user's text. What a study's questions share comes first, to be read once."""

    def __init__(self, settings: Settings, task: Task, chat: Chat) -> None:
        self._settings, self._task, self._chat = settings, task, chat
        self._clean = TextTargets(task, settings)
        self._attributes = set(task.planner.attributes if task.planner else ())
        self._changing = set(task.planner.changes if task.planner else ())

    def __call__(
        self,
        question: str,
        context: str | None,
        given: Conditioning | None,
        earlier_images: int = 0,
        earlier_report: str | None = None,
    ) -> str:
        """`given` is None for a closed question. The earlier images follow today's."""
        text, model, cut = self._settings.text, self._settings.model, self._chat.cut
        lines = []
        if earlier_images:
            last = "image is" if earlier_images == 1 else f"{earlier_images} images are"
            lines.append(f"The last {last} from the earlier study.")
        if earlier_report and (report := self._clean(earlier_report)):
            lines.append(f"Earlier report: {cut(report, text.max_answer_tokens)}")
        if context:
            lines.append(f"Context: {cut(context, text.max_answer_tokens)}")
        if given:
            similar = filter(None, map(self._clean, given.retrieved))
            lines += [f"Similar case: {cut(one, model.prior.tokens)}" for one in similar]
            if model.findings.condition and given.findings:
                lines.append(f"Findings: {self._findings(given.findings, given.plan)}")
                changes = given.plan.changes.items() if given.plan else ()
                if told := [
                    f"{name} {one}" for name, one in sorted(changes) if name in self._changing
                ]:
                    lines.append(f"Changes: {'; '.join(told)}")
        return "\n".join([*lines, cut(self.question(question), text.max_question_tokens)])

    def question(self, asked: str) -> str:
        if (number := self._task.field_number(asked)) >= 0:
            asked = self._task.fields[number].question
        return normalise_question(asked) if self._settings.text.clean_questions else asked

    def _findings(self, findings: Findings, plan: Plan | None) -> str:
        """Each choice that was made, and each finding that is present, in the fields' order."""
        task, parts = self._task, []
        for number, label in sorted(findings.items()):
            field = task.fields[number]
            if not field.is_finding:
                parts.append(task.answers[label])
            elif label == task.label("yes"):
                name = field.finding or field.question.rstrip("?")
                stated = (plan.present if plan else {}).get(name, Statement())
                # Only those that the planner predicts, since no others are known in use.
                pairs = sorted(stated.attributes.items())
                values = [value for key, value in pairs if (name, key, value) in self._attributes]
                parts.append(" ".join([*["possible"] * stated.hedged, *values, name]))
        return "; ".join(parts) or "none"


@dataclass(frozen=True, slots=True)
class ChatTarget:
    example: Example
    tokens: Sequence[int]  # none for a text that is not learned
    plan: Plan | None = None  # what an open answer states


@dataclass(frozen=True)
class VlmTargets:
    rows: Sequence[ChatTarget]  # the examples of all samples, in order

    @property
    def counts(self) -> Mapping[str, int]:
        """Closed answers, and the tokens of open ones."""
        return {
            "closed": sum(row.example.kind == "closed" for row in self.rows),
            "open": sum(len(row.tokens) for row in self.rows if row.example.kind == "open"),
        }


class VlmCollator:
    def __init__(self, settings: Settings, task: Task, chat: Chat) -> None:
        self._task, self._chat = task, chat
        self._clean, self._limit = TextTargets(task, settings), settings.text.max_answer_tokens
        self._writes = not task.is_composed(settings)

    def __call__(self, samples: Sequence[Sample]) -> VlmTargets:
        rows = ((row, one.study.earlier is not None) for one in samples for row in one.examples)
        return VlmTargets([self._target(row, earlier) for row, earlier in rows])

    def _target(self, row: Example, earlier: bool) -> ChatTarget:
        if row.kind == "closed":
            label = self._task.label(row.answer)
            assert label is not None
            return ChatTarget(row, self._chat.answer(self._task.answers[label]))
        if not self._writes or not (text := self._clean(row.answer, earlier)):
            return ChatTarget(row, ())
        # A text that is cut gets no end token, or the model would learn to stop mid-sentence.
        tokens = self._chat.answer(text)
        tokens = tokens[: self._limit] if len(tokens) > self._limit + 1 else tokens
        return ChatTarget(row, tokens, self._plan(row.question, text))

    def _plan(self, question: str, text: str) -> Plan | None:
        labeller = self._task.labeller
        if labeller is None or not self._task.states_findings(question):
            return None
        attributes, changes = labeller.attributes(text), labeller.changes(text)
        present = {
            name: Statement(certainty == "uncertain", attributes.get(name, {}), changes.get(name))
            for name, certainty in labeller.label(text).items()
            if certainty != "negative"
        }
        resolved = frozenset(changes.keys() - present.keys())
        return Plan(present, resolved, resolved)
