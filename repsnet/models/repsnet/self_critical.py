"""Self-critical sequence training (Rennie et al. 2017): a sample is rewarded for beating greedy."""

from collections.abc import Callable
from functools import partial

import torch
from torch import Tensor

from repsnet.findings.labeller import Labeller
from repsnet.metrics.cider import Cider
from repsnet.models.batch import Batch, Samples, StepContext
from repsnet.models.decoding import Hypothesis
from repsnet.models.repsnet.beam_cache import generate
from repsnet.models.repsnet.collator import RepsNetTargets
from repsnet.models.repsnet.losses import training_memory
from repsnet.models.repsnet.network import Network
from repsnet.settings.schema import DecodingConfig

# Neither reward notices broken grammar, so a little cross-entropy stays.
_LIKELIHOOD_WEIGHT = 0.1


def findings_f1(labeller: Labeller, candidate: str, reference: str) -> float:
    drafted, true = labeller.present(candidate), labeller.present(reference)
    return 2 * len(drafted & true) / (len(drafted) + len(true)) if drafted or true else 1.0


class SelfCriticalLoss:
    """Trains only the decoder and its conditioning, so closed answers and retrieval stay put."""

    loss_names = ("scst", "open")

    def __init__(self, network: Network, samples: Samples) -> None:
        self.network = network
        settings = self.network.settings
        self._reward: Callable[[str, str], float]
        if settings.train.scst.reward == "findings_f1":
            assert self.network.task.labeller is not None
            self._reward = partial(findings_f1, self.network.task.labeller)
        else:
            texts = [row.answer for one in samples for row in one.examples if row.kind == "open"]
            self._reward = Cider(texts).score
        # No guard and no minimum length: samples must come from the distribution being trained.
        self._greedy = DecodingConfig(
            min_tokens=0, max_tokens=settings.decoding.max_tokens, no_repeat_ngram=0
        )
        self._sampling = self._greedy.model_copy(update={"sample": True})

    def __call__(self, batch: Batch[RepsNetTargets], step: StepContext) -> dict[str, Tensor]:
        self.network.eval()  # dropout would score a sample under another model than drew it
        targets = batch.targets.rows
        rows = [row for row, target in enumerate(targets) if target.tokens]
        decoder = self.network.decoder
        if not rows or decoder is None:
            return {}
        with torch.no_grad():
            encoded = self.network.encode_batch(batch)
        memory = training_memory(self.network, batch, encoded, rows, step)

        def rewards(texts: list[Hypothesis]) -> Tensor:
            scores = [
                self._reward(decoder.vocabulary.decode(text.tokens), targets[row].example.answer)
                for text, row in zip(texts, rows, strict=True)
            ]
            return torch.tensor(scores, device=self.network.device)

        samples = generate(decoder, memory, self._sampling)
        advantage = rewards(samples) - rewards(generate(decoder, memory, self._greedy))
        drawn = decoder.text_losses(memory, [sample.tokens for sample in samples])
        true = decoder.text_losses(memory, [targets[row].tokens for row in rows])
        return {
            "scst": (advantage * drawn).sum() / step.totals["tokens"],
            "open": _LIKELIHOOD_WEIGHT * true.sum() / step.totals["tokens"],
        }
