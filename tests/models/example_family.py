"""The smallest family: a linear classifier of the images' colours, for each closed field."""

from types import SimpleNamespace

import torch
from safetensors.torch import load_model, save_model
from torch import nn
from torch.nn.functional import adaptive_avg_pool2d, cross_entropy

from repsnet.models.calibration import ClassifierLogits
from repsnet.models.interface import Model


class Colours(nn.Module):
    """An `ImageEncoder`: the mean colour of the image, and of each of its 4 x 4 regions."""

    channels, regions, device = 3, 16, torch.device("cpu")

    def forward(self, pixels):
        regions = adaptive_avg_pool2d(pixels / 255, 4).flatten(2).mT
        return torch.cat([regions.mean(1, keepdim=True), regions], 1).half().float()

    def fingerprint(self):
        return "colours-1"


class Linear(Model):
    loss_names, generates = ("closed",), False
    generator = detokenise = None  # never called, since it does not generate
    encode = Model.pair_up

    def __init__(self, settings, task):
        super().__init__(settings, task, Colours())
        self.weight = nn.Parameter(torch.zeros(len(task.fields) + 1, len(task.answers), 16 * 3))
        self.scales = nn.Buffer(torch.tensor([1.0, 1.0, 0.0]))

    check = classmethod(lambda cls, settings, task, cases: None)
    create = classmethod(lambda cls, settings, task, cases: cls(settings, task))
    image_encoder = classmethod(lambda cls, settings: Colours())
    logit_scales = property(lambda self: self.scales)

    def save(self, folder):
        save_model(self, folder / "model.safetensors")

    @classmethod
    def load(cls, folder, settings, task):
        load_model(model := cls(settings, task), folder / "model.safetensors")
        return model

    def collator(self):
        def collate(samples):
            labels = [self.task.label(row.answer) for one in samples for row in one.examples]
            return SimpleNamespace(labels=labels, counts={"answers": len(labels)})

        return collate

    def forward(self, batch, step):
        if not batch.samples:
            return {}
        logits, labels = self.classify(self.encode_batch(batch)).fused, batch.targets.labels
        summed = cross_entropy(logits, torch.tensor(labels), reduction="sum")
        return {"closed": summed / step.totals["answers"]}

    def classify(self, encoded):
        first = encoded.images.tokens[encoded.study, 0, 1:].flatten(1)  # each study's first image
        logits = (self.weight[encoded.field] @ (first - first.mean(1, True))[..., None])[..., 0]
        return ClassifierLogits(logits, 0 * logits, logits.isfinite(), encoded.field >= 0)
