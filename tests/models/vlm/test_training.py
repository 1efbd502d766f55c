"""The packed losses, the plan in the prompt, and what training changes."""

from dataclasses import replace

import pytest
import torch

from repsnet.data.dataset import Dataset
from repsnet.distributed import DistContext
from repsnet.findings.check import Plan, Statement
from repsnet.inference.answering import Answerer
from repsnet.inference.inputs import StudyInput
from repsnet.models.batch import StepContext
from repsnet.models.interface import Conditioning
from repsnet.models.task import PlannerLayout, ReportField
from repsnet.models.vlm.prompts import PromptWriter
from repsnet.settings.load import load_settings
from repsnet.training.recipe import build_components

pytestmark = pytest.mark.slow
CPU = DistContext(torch.device("cpu"))


@pytest.fixture
def build(phantom_dataset):
    def make(*overrides):
        overrides = [f"data={phantom_dataset}", "model.prior.neighbours=0", *overrides]
        settings = load_settings("vlm-debug", overrides)
        return build_components(settings, Dataset(phantom_dataset), ["train"], CPU)

    return make


def gradients(parts, *batches):
    """The losses and the gradients of all these samples, passed in these batches."""
    model, collate = parts.model.train(), parts.loader.collate
    step = StepContext(collate([one for batch in batches for one in batch]).targets.counts, CPU)
    model.zero_grad()
    loss = sum(sum(model(collate(batch), step).values()) for batch in batches)
    loss.backward()
    return loss.detach(), {n: p.grad for n, p in model.named_parameters() if p.requires_grad}


def test_packing_changes_no_loss_and_no_gradient(build):
    parts = build()
    samples = [parts.data.samples[number] for number in range(5)]
    images = samples[0].study.images + samples[1].study.images
    samples[2] = replace(samples[2], study=replace(samples[2].study, images=images))
    alone = [[replace(one, examples=(row,))] for one in samples for row in one.examples]
    expected = gradients(parts, *alone)
    torch.testing.assert_close(gradients(parts, samples), expected, atol=1e-4, rtol=1e-4)
    assert expected[1]["adapter.weight"].any()


def test_gradient_checkpointing_recomputes_and_changes_no_gradient(build):
    plain, saving, calls = build(), build("train.gradient_checkpointing=true"), []
    saving.model.shard_units()[0].self_attn.register_forward_pre_hook(lambda *_: calls.append(1))
    samples = [plain.data.samples[0]]
    torch.testing.assert_close(gradients(saving, samples), gradients(plain, samples))
    assert len(calls) == 2


@pytest.mark.parametrize("count", [0, 5])
def test_every_batch_runs_each_block_once_and_reaches_every_weight(build, count):
    parts, calls = build(), []
    for block in parts.model.shard_units():
        block.register_forward_pre_hook(lambda block, _: calls.append(block))
    loss, grads = gradients(parts, [parts.data.samples[number] for number in range(count)])
    assert calls == parts.model.shard_units()
    assert bool(loss) == any(grad.any() for grad in grads.values()) == bool(count)
    assert all(grad.isfinite().all() for grad in grads.values())


def test_blocks_before_the_tuned_ones_get_no_backward_pass(build):
    parts = build("model.vlm.tuned_blocks=1", "model.vlm.image_adapter=false")
    tracked = []
    for block in parts.model.shard_units():
        block.register_forward_hook(lambda _, __, output: tracked.append(output.requires_grad))
    gradients(parts, [parts.data.samples[0]])
    assert tracked == [False, True]


@pytest.mark.parametrize("derive", ["false", "true"])
def test_the_true_findings_give_the_prompt_that_training_had(build, derive):
    parts = build(f"model.findings.derive={derive}")
    model, task, texts = parts.model, parts.model.task, []
    write = model.prompt_text
    model.prompt_text = lambda *given: texts.append(write(*given)) or texts[-1]
    sample = next(one for one in parts.data.samples if "nodule" in one.examples[-1].answer)
    report = sample.examples[-1]
    gradients(parts, [replace(sample, examples=(report,))])
    assert texts[0].startswith("Findings: ") and "nodule" in texts[0]

    given = {task.fields[n].question: task.answers[label] for n, label in sample.findings.items()}
    for name, values in task.labeller.attributes(report.answer).items():
        for field in task.fields:
            if field.finding == name and given[field.question] == "yes":
                given[field.question] = ", ".join(["yes", *values.values()])
    images = model.image_features.of_studies(parts.data.dataset, [sample.study])
    asked = StudyInput((), [report.question], given=given)
    Answerer(model.eval(), None, model.settings.decoding).answer(images, [asked])
    assert texts[-1] == texts[0]


def test_the_prompt_holds_the_context_the_similar_cases_and_what_the_planner_can_know(make_vlm):
    model = make_vlm("text.clean_reports=false", "model.prior.tokens=12")
    yes_no = {"kind": "closed", "answers": {"no": 1, "yes": 1}}
    task = model.task.replaced(
        answers=["no", "yes"],
        answer_counts={"no": 2, "yes": 2},
        fields=[
            ReportField(question=f"{one}?", finding=one, **yes_no) for one in ("mass", "edema")
        ],
        planner=PlannerLayout(views=[], attributes=[("mass", "side", "left")]),
    )
    plan = Plan({"mass": Statement(True, {"side": "left", "size": "large"})})
    given = Conditioning({0: 1, 1: 0}, plan, ["Clear lungs. Normal heart."])
    assert PromptWriter(model.settings, task, model.chat)("Report?", "cough", given) == (
        "Context: cough\nSimilar case: Clear lungs.\nFindings: possible left mass\nReport?"
    )


def test_a_warm_start_keeps_the_adapter_with_its_statistics(build):
    source, parts = build().model, build()
    source.adapter.weight.data += 1
    source.adapter.mean += 1
    copied = parts.model.warm_start(source)
    parts.model.prepare(parts.data)
    assert not copied.fresh
    torch.testing.assert_close(parts.model.adapter.state_dict(), source.adapter.state_dict())


def test_it_learns_to_tell_two_studies_apart_by_their_images(build):
    parts = build()
    first = parts.data.samples[0]
    other = next(one for one in parts.data.samples if one.findings[1] != first.findings[1])
    samples = [replace(one, examples=one.examples[1:2]) for one in (first, other)]
    optimiser = torch.optim.Adam([p for p in parts.model.parameters() if p.requires_grad], 1e-2)
    for _ in range(60):
        gradients(parts, samples)
        optimiser.step()
    encoded = parts.model.eval().encode_batch(parts.loader.collate(samples))
    chosen = parts.model.probabilities(encoded).argmax(dim=1).tolist()
    assert chosen == [first.findings[1], other.findings[1]]
