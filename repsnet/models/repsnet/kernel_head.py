"""The vote: a kernel head over the training questions and their images."""

from collections.abc import Set

import torch
from torch import Tensor, nn
from torch.nn.functional import normalize, one_hot

from repsnet.models.task import Task
from repsnet.settings import schema

_ROWS = 1024  # of the kernel at a time
_ANY_IMAGE = 0.1  # what a like question about an unlike image still counts for


class KernelRidgeHead(nn.Module):
    """Kernel ridge regression on the frozen encoders' features.

    Unlike a count of the nearest answers, it lets ten rewordings of one question count as one.
    With `by_answers`, a question is also known by the answers that it takes, as a linear map
    predicts their embedding: all ways to ask for the plane then share their examples, and an
    organ's name is no candidate for any of them.
    """

    def __init__(
        self, task: Task, study_width: int, text_width: int, settings: schema.VoteConfig
    ) -> None:
        super().__init__()
        self._settings = settings
        self.n_support = min(settings.max_support, task.free_answers)
        # Fitted outside the loop, so buffers. An empty row counts for nothing.
        self.studies = nn.Buffer(torch.zeros(self.n_support, study_width))
        parts = 2 if settings.by_answers else 1
        self.questions = nn.Buffer(torch.zeros(self.n_support, parts * text_width))
        if settings.by_answers:
            self.to_answers = nn.Buffer(torch.zeros(text_width, text_width))
        self.centre = nn.Buffer(torch.zeros(text_width))
        self.says = nn.Buffer(torch.zeros(self.n_support, len(task.answers)))  # dual coefficients

    def fit(
        self, studies: Tensor, questions: Tensor, labels: Tensor, embedded: Tensor | None = None
    ) -> None:
        """A row for each training answer. `by_answers` needs the task's answers `embedded`."""
        count = len(labels)
        self.centre.copy_(questions.mean(dim=0))
        if embedded is not None:
            self._fit_to_answers(normalize(questions - self.centre), embedded[labels])
        self.studies[:count], self.questions[:count] = self._directions(studies, questions)
        answers = one_hot(labels, self.says.shape[1]).float()
        self._solve(torch.arange(count, device=labels.device), answers)

    def drop(self, dropped: Set[int], embedded: Tensor | None = None) -> None:
        """Empty these rows, and fit the others as if they had been alone."""
        rows = self.studies.any(dim=1).nonzero()[:, 0]
        answers = (self._penalised(rows) @ self.says[rows]).round()
        stays = torch.tensor([row not in dropped for row in rows.tolist()], dtype=torch.bool)
        if not stays.all():
            for part in (self.studies, self.questions, self.says):
                part[rows[~stays]] = 0
            rows, answers = rows[stays], answers[stays]
            if embedded is not None:
                asked = normalize(self.questions[rows, : len(self.centre)])
                self._fit_to_answers(asked, embedded[answers.argmax(dim=1)])
                self.questions[rows] = self._with_answers(asked)
            self._solve(rows, answers)

    def _fit_to_answers(self, asked: Tensor, answers: Tensor) -> None:
        taken, gram = normalize(answers), asked.T @ asked
        gram.diagonal().add_(1)
        self.to_answers.copy_(torch.linalg.solve(gram, asked.T @ (taken - taken.mean(dim=0))))

    def _solve(self, rows: Tensor, answers: Tensor) -> None:
        self.says[rows] = torch.cholesky_solve(
            answers, torch.linalg.cholesky(self._penalised(rows))
        )

    def _penalised(self, rows: Tensor) -> Tensor:
        parts = rows.split(_ROWS)
        kernel = torch.cat(
            [self._kernel(self.studies[i], self.questions[i])[:, rows] for i in parts]
        )
        kernel.diagonal().add_(self._settings.penalty)
        return kernel

    def forward(self, studies: Tensor, questions: Tensor) -> Tensor:
        """(questions, answers), to add to the classifier's logits."""
        kernel = self._kernel(*self._directions(studies, questions))
        return self._settings.weight * (kernel @ self.says)

    def _directions(self, studies: Tensor, questions: Tensor) -> tuple[Tensor, Tensor]:
        return normalize(studies), self._with_answers(normalize(questions - self.centre))

    def _with_answers(self, asked: Tensor) -> Tensor:
        if not (share := self._settings.by_answers):
            return asked
        taken = normalize(asked @ self.to_answers)
        return torch.cat([asked * (1 - share) ** 0.5, taken * share**0.5], dim=1)

    def _kernel(self, studies: Tensor, questions: Tensor) -> Tensor:
        images = (self._settings.image_focus * (studies @ self.studies.T - 1)).exp()
        return (_ANY_IMAGE + images) * (questions @ self.questions.T - 1).exp()
