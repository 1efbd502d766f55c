from dataclasses import replace

import pytest
import torch

from repsnet.data.ingest import ingest
from repsnet.data.phantoms import write_phantoms
from repsnet.data.schema import Case
from repsnet.distributed import DistContext
from repsnet.findings.labeller import labeller_for
from repsnet.findings.vocabulary import load_vocabulary
from repsnet.inference.metadata import load_model, open_model
from repsnet.models.batch import StepContext
from repsnet.models.calibration import CalibrationRow, calibrate
from repsnet.models.repsnet.beam_cache import generate
from repsnet.models.repsnet.losses import training_memory
from repsnet.models.repsnet.self_critical import SelfCriticalLoss, findings_f1
from repsnet.retrieval.index import AnswerIndex
from repsnet.settings.schema import DecodingConfig, TrainConfig
from repsnet.training.data import SampleIndex
from repsnet.training.optim import make_optimiser, schedule
from repsnet.training.run import train_local
from repsnet.training.trainer import Phase, Trainer

CPU = DistContext(torch.device("cpu"))
NO_DROPOUT = ("model.dropout=0", "model.decoder.dropout=0")


def first_studies(parts, count):
    sizes = parts.loader.samples.cases.sizes
    return parts.loader.read([SampleIndex(n, range(sizes[n]), n) for n in range(count)])


def gradients(parts, studies):
    phase = Phase("test", "select", parts.model, parts.loader, parts.memory, 1, 1)
    trainer = Trainer(parts.parallel, phase)
    trainer.start_epoch()
    losses = trainer.backward(first_studies(parts, studies))
    named = parts.model.named_parameters()
    return losses, {name: p.grad.clone() for name, p in named if p.grad is not None}


def retrieved_for_first_report(parts, index):
    sample = parts.data.samples[0]
    report = next(row for row in sample.examples if row.kind == "open")
    encoded = parts.model.encode_cases(parts.data.dataset, [Case(sample.study, (report,))])
    [found] = parts.model.retrieve_for(encoded, [sample], [report], StepContext({}, CPU, index))
    return report, found


def test_a_study_never_retrieves_its_own_report_or_its_patients(components):
    parts = components("model.prior.dropout=0", "model.prior.neighbours=500")
    samples = parts.data.samples
    # Give every report a text of its own, and ten studies to the first one's patient.
    first, owners = samples[0].study.owner, {samples[number].study.owner for number in range(10)}
    entries = [
        replace(e, answer=e.study_id, owner=first if e.owner in owners else e.owner)
        for e in parts.memory.index().entries
    ]
    _, found = retrieved_for_first_report(parts, AnswerIndex.build(entries, parts.memory.keys()))
    others = {other.study.id for other in samples if other.study.owner not in owners}
    assert others and set(found) == others


def test_the_papers_setting_gives_the_true_report_as_context(components):
    parts = components("model.prior.source=own", "model.prior.dropout=0")
    report, found = retrieved_for_first_report(parts, None)
    assert found == [report.answer]


@pytest.mark.parametrize("frozen", [True, False])
def test_backbones_learn_only_when_fine_tuned_and_at_their_own_rate(components, frozen):
    rates = ("learning_rate=3", "backbone_learning_rate=1", "decoder_learning_rate=2")
    frozen_too = f"model.vision.frozen={frozen}", f"model.text.frozen={frozen}"
    parts = components(*frozen_too, *(f"train.{rate}" for rate in rates))
    _, grads = gradients(parts, 6)
    learning = {name.split(".")[0] for name, grad in grads.items() if grad.any()}
    heads = {"fusion", "norm", "contrast", "classifier", "kind", "decoder", "memory_builder"}
    assert learning - {"context"} == (heads if frozen else heads | {"vision", "text"})
    groups = make_optimiser(parts.model).param_groups
    rates = {id(p): group["lr"] for group in groups for p in group["params"]}
    modules = (parts.model.vision, parts.model.decoder.backbone, parts.model.fusion)
    assert [rates.get(id(next(p.parameters()))) for p in modules] == [None if frozen else 1, 2, 3]


def test_accumulation_gives_the_gradients_of_the_whole_batch(components):
    # Contrast is off, since each pass has only its own rows as negatives.
    whole, parts = (
        components(*NO_DROPOUT, "model.contrast.weight=0", f"train.accumulation={passes}")
        for passes in (1, 3)
    )
    expected = gradients(whole, 8)
    torch.testing.assert_close(gradients(parts, 8), expected, atol=1e-5, rtol=0)


def test_an_epoch_visits_every_example_once(components):
    parts = components("train.batch_size=5", "train.questions_per_study=3")
    samples = [sample for step in parts.loader for batch in step for sample in batch.samples]
    visited = [row.id for sample in samples for row in sample.examples]
    assert sorted(visited) == sorted(row.id for one in parts.data.samples for row in one.examples)
    assert {len(sample.examples) for sample in samples} == {3, 1}


def test_the_rate_warms_up_and_decays():
    linear = [schedule(TrainConfig(schedule="linear", warmup=0.2), step, 10) for step in range(10)]
    assert linear == pytest.approx([0.5, 1, 1, 7 / 8, 6 / 8, 5 / 8, 4 / 8, 3 / 8, 2 / 8, 1 / 8])
    assert schedule(TrainConfig(schedule="cosine", warmup=0), 5, 10) == pytest.approx(0.5)


def test_derived_findings_are_the_labellers_reading_of_each_report(components):
    parts = components("model.findings.derive=true")
    task = parts.model.task
    effusion = task.field_number("Is there a pleural effusion?")
    assert task.fields[effusion].derived and task.fields[effusion].is_finding
    for sample in parts.data.samples:
        drawn = sample.study.metadata["finding"] == "effusion"
        assert task.answers[sample.findings[effusion]] == ("yes" if drawn else "no")


@pytest.mark.slow
def test_self_critical_training_raises_its_reward(components):
    parts = components(*NO_DROPOUT, "decoding.max_tokens=4")
    network, [batch] = parts.model, first_studies(parts, 8)
    step = StepContext(batch.targets.counts, CPU, parts.memory.index())
    objective = SelfCriticalLoss(network, parts.data.samples)
    objective._reward = lambda text, _: sum(word.startswith("l") for word in text.split())

    def mean_reward():
        rows = [row for row, target in enumerate(batch.targets.rows) if target.tokens] * 8
        memory = training_memory(network, batch, network.encode_batch(batch), rows, step)
        texts = generate(network.decoder, memory, DecodingConfig(sample=True, max_tokens=4))
        return sum(
            objective._reward(network.decoder.vocabulary.decode(t.tokens), "") for t in texts
        )

    torch.manual_seed(0)
    before, optimiser = mean_reward(), make_optimiser(network, 0.02)
    for _ in range(25):
        optimiser.zero_grad()
        objective(batch, step)["scst"].backward()
        optimiser.step()
    assert mean_reward() > 2 * before
    assert all(parameter.grad is None for parameter in network.fusion.parameters())


def test_the_findings_reward_sees_negation():
    chest = labeller_for(load_vocabulary("chest"))
    assert findings_f1(chest, "Small pneumothorax.", "There is a pneumothorax.") == 1
    assert findings_f1(chest, "No pneumothorax.", "There is a pneumothorax.") == 0


def test_calibration_tempers_overconfidence_and_trusts_the_better_part():
    sure, noise = torch.tensor([8.0, 0.0]), torch.zeros(2)
    first, second = torch.tensor([True, False]), torch.tensor([False, True])
    unseen = torch.tensor([False, False])
    free = [
        CalibrationRow(sure, noise, right, False) for right in [first] * 70 + [second, unseen] * 15
    ]
    fields = [CalibrationRow(sure, right * 3.0, right, True) for right in [first, second] * 50]
    scales = torch.ones(3)
    calibrate(free + fields, scales)
    assert float((sure * scales[0]).softmax(0)[0]) == pytest.approx(0.7, abs=0.02)
    assert scales[1] == 0 and scales[2] > 1


def test_a_warm_start_carries_rows_over_when_the_answers_have_grown(
    debug_settings, components, tmp_path
):
    ingest(str(write_phantoms(tmp_path / "few", 5, size=64)), str(tmp_path / "small"))
    old = train_local(debug_settings(f"data={tmp_path / 'small'}", "train.epochs=1", output="old"))
    source = load_model(*open_model(old.run))
    parts = components(f"warm_start={old.run}", "model.vision.backbone=random:dinov2")
    network, report = parts.model, parts.warm_start
    assert len(network.task.answers) > len(source.task.answers)
    for answer in source.task.answers:
        rows = [n.classifier.output.weight[n.task.label(answer)] for n in (network, source)]
        assert torch.equal(*rows)
    assert torch.equal(network.decoder.prefix.weight, source.decoder.prefix.weight)
    assert "decoder.prefix.weight" in report.loaded and "classifier.output.weight" in report.partly
    assert "decoder.backbone.transformer.wte.weight" in report.partly
    assert not any(name.startswith("vision.") for name in report.loaded)
    assert sorted(report.loaded + report.partly + report.fresh) == sorted(network.state_dict())
