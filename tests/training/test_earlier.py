"""The earlier study in training: what each family is shown and taught, and the planned change."""

from collections import Counter
from dataclasses import replace

import pytest
import torch
from safetensors.torch import load_file

from repsnet.data.dataset import Dataset
from repsnet.data.ingest import ingest
from repsnet.data.phantom_follow_up import write_follow_up_phantoms
from repsnet.data.schema import Case, EarlierStudy, Study
from repsnet.distributed import DistContext
from repsnet.findings.labeller import labeller_for
from repsnet.findings.vocabulary import load_vocabulary
from repsnet.inference.answering import Answerer
from repsnet.inference.metadata import open_model
from repsnet.models import change_planner as planning
from repsnet.models.batch import StepContext
from repsnet.models.change_planner import ChangePlanner, PairFeatures
from repsnet.models.fit_changes import Pairs, fit_pairs
from repsnet.models.image_tokens import NormalisedFeatures
from repsnet.models.planner import Planner
from repsnet.models.task import PlannerLayout, ReportField, Task
from repsnet.settings.load import load_settings
from repsnet.training.data import SampleIndex
from repsnet.training.recipe import build_components
from repsnet.training.run import train_local
from repsnet.training.trainer import Phase, Trainer

CPU = DistContext(torch.device("cpu"))
CHEST, EFFUSION = labeller_for(load_vocabulary("chest")), "Pleural Effusion"
# Each change, with today's and the earlier extent less that which a pair draws; None is absent.
STEPS = {"new": (0, None), "worse": (0, -1), "better": (0, 1), "unchanged": (0, 0)}
STEPS |= {"resolved": (None, 0), None: (None, None)}


def images(extents, sight):
    """Features whose first channel shows presence, and whose second shows extent, if in sight."""
    rows = [[0, 0] if one is None else [sight[0], one * sight[1]] for one in extents]
    shown = torch.nn.functional.pad(torch.tensor(rows).float(), (0, 2))[:, None]
    regions = shown[:, :, None] + 0.1 * torch.randn(len(rows), 1, 9, 4)
    whole = regions.mean(dim=2).repeat(1, 1, 2)
    return NormalisedFeatures(regions, whole, torch.ones(len(rows), 1, dtype=torch.bool))


def drawn(changes, sight):
    bases = (2 + 2 * torch.rand(len(changes))).tolist()
    today, before = (
        [
            None if STEPS[c][at] is None else base + STEPS[c][at]
            for c, base in zip(changes, bases, strict=True)
        ]
        for at in (0, 1)
    )
    reports = ["No effusion." if one is None else "There is an effusion." for one in before]
    return images(today, sight), images(before, sight), reports


def fitted(changes, sight):
    """A function from changes, and what is given of their earlier studies, to the planned ones."""
    torch.manual_seed(0)
    field = ReportField(question="Effusion?", kind="closed", derived=True, finding=EFFUSION)
    layout = PlannerLayout(views=[], attributes=[], changes=[EFFUSION])
    empty = {"answers": [], "answer_counts": {}, "kinds": {}, "uses_context": False}
    task = Task(**empty, fields=[field], vocabulary=CHEST.vocabulary, planner=layout)
    planner = Planner(task, 4)
    model, (today, before, reports) = ChangePlanner(task, planner), drawn(changes, sight)
    texts = [
        CHEST.resolution(EFFUSION)
        if one == "resolved"
        else "No effusion."
        if one is None
        else CHEST.statement(EFFUSION, change=one)
        for one in changes
    ]
    features = PairFeatures.of(planner, *planning.planner_features(planner, today, before))
    rows = torch.arange(len(changes))
    fit_pairs(model, CHEST, Pairs(features, texts, reports, rows % 5, rows >= 0))

    def planned(pictured=True, reports=None):
        today, before, own = drawn([*STEPS], sight)
        told = own if reports is None else [reports] * len(own)
        found = model.predictions(planner, today, before if pictured else None, told)
        pairs = zip(found, STEPS.values(), strict=True)
        return [one[0].given(step[0] is not None) if one else None for one, step in pairs]

    return planned


def test_changes_are_planned_from_whatever_is_given_of_the_earlier_study():
    planned = fitted([*STEPS] * 30, (3, 1))
    assert planned() == planned(reports="") == [*STEPS]
    assert planned(pictured=False) == ["new", None, None, None, "resolved", None]
    assert planned(pictured=False, reports="") == [None] * 6


def test_no_change_goes_against_the_earlier_report():
    planned = fitted([*STEPS] * 30, (3, 1))
    assert set(planned(reports="No effusion.")) <= {"new", None}
    assert "new" not in planned(reports="There is an effusion.")


def test_a_report_that_is_silent_or_unreadable_is_no_ground_for_a_change():
    planned = fitted([*STEPS] * 30, (3, 1))
    assert planned(reports="Siehe Anlage.") == [*STEPS]
    for report in ("Siehe Anlage.", "The heart is enlarged."):
        assert planned(pictured=False, reports=report) == [None] * 6


def test_unchanged_is_not_stated_just_because_it_is_usually_true():
    planned = fitted([*STEPS] * 12 + ["unchanged"] * 200, (3, 0))
    assert planned() == ["new", None, None, None, "resolved", None]


def test_a_finding_that_the_images_do_not_show_is_never_said_to_have_resolved():
    assert fitted([*STEPS] * 30, (0, 0))() == ["new", None, None, None, None, None]


@pytest.fixture(scope="module")
def pairs(tmp_path_factory):
    folder = tmp_path_factory.mktemp("follow-up")
    ingest(str(write_follow_up_phantoms(folder / "source", 84, size=64)), str(folder / "dataset"))
    return Dataset(str(folder / "dataset"))


def build(preset, dataset, *overrides):
    overrides = ["model.findings.derive=true", "model.findings.lead=true", *overrides]
    overrides += ["model.prior.neighbours=0", "text.max_answer_tokens=200"]
    return build_components(load_settings(preset, overrides), dataset, ["train"], CPU)


@pytest.fixture(scope="module", params=["debug", "vlm-debug"])
def parts(request, pairs):
    return build(request.param, pairs)


def linked(parts, change):
    samples = enumerate(parts.data.samples)
    return [(at, one) for at, one in samples if one.study.metadata["change"] == change]


def with_earlier(sample, earlier):
    return replace(
        sample, study=replace(sample.study, earlier=earlier), examples=sample.examples[-1:]
    )


def loss(parts, samples):
    batch = parts.loader.collate(samples)
    totals = dict.fromkeys(batch.targets.counts, 1)
    return parts.model.eval()(batch, StepContext(totals, CPU))["open"]


@pytest.mark.slow
def test_a_target_compares_just_when_some_of_the_earlier_study_is_shown(parts):
    (number, whole), seen = linked(parts, "worse")[0], Counter()
    for seed in range(60):
        sample = parts.data.samples[SampleIndex(number, [len(whole.examples) - 1], seed)]
        earlier, batch = sample.study.earlier, parts.loader.collate([sample])
        encoded = parts.model.encode_batch(batch)
        text = parts.model.detokenise(batch.targets.rows[0].tokens)
        assert CHEST.compares(text) == encoded.has_earlier(0) == bool(earlier)
        assert CHEST.present(text) == CHEST.present(whole.examples[-1].answer)
        seen[encoded.has_earlier_images(0), bool(encoded.earlier_reports[0])] += 1
    assert len(seen) == 4 and seen[True, True] > 30


@pytest.mark.slow
@torch.no_grad()
def test_it_reads_the_earlier_images_and_report_and_knows_them_from_todays(parts):
    (_, sample), (_, other) = linked(parts, "worse")[:2]
    today, earlier = sample.study, sample.study.earlier
    swapped = replace(today, images=earlier.study.images)
    both = replace(today, images=today.images + earlier.study.images)
    variants = [
        with_earlier(sample, earlier),
        with_earlier(sample, replace(earlier, study=other.study.earlier.study)),
        with_earlier(sample, replace(earlier, report="The lungs are clear.")),
        with_earlier(sample, replace(earlier, report=None)),
        with_earlier(sample, replace(earlier, study=Study("", ()))),
        with_earlier(
            replace(sample, study=swapped), replace(earlier, study=replace(today, earlier=None))
        ),
        with_earlier(replace(sample, study=both), replace(earlier, study=Study("", ()))),
        with_earlier(sample, None),
    ]
    alone = torch.stack([loss(parts, [one]) for one in variants])
    assert len(alone.unique()) == len(variants)
    torch.testing.assert_close(loss(parts, variants), alone.sum(), rtol=1e-4, atol=0)


@pytest.mark.slow
def test_every_weight_for_the_earlier_study_learns(pairs):
    parts = build("debug", pairs)
    loss(
        parts, [with_earlier(one, one.study.earlier) for _, one in linked(parts, "new")]
    ).backward()
    own = {name: one.grad for name, one in parts.model.named_parameters() if "earlier" in name}
    assert len(own) == 9 and all(one.any() for one in own.values())


@pytest.mark.slow
def test_whatever_the_writer_says_a_draft_states_only_planned_changes(parts, pairs, monkeypatch):
    said = "There is a new nodule. The effusion has resolved. The heart size is stable."
    monkeypatch.setattr(parts.model, "detokenise", lambda tokens: said)
    decoding = parts.model.settings.decoding.model_copy(update={"max_tokens": 2})
    cases = list(pairs.cases("validation"))[:12]
    for one in Answerer(parts.model.eval(), None, decoding).answer_cases(pairs, cases):
        planned = {a.finding.name: a.finding.change for a in one.fields if a.finding.change}
        text = one.answers[0].answer
        assert CHEST.changes(text) == planned and CHEST.compares(text) == bool(planned)
        assert one.case.study.earlier or not planned


@pytest.mark.slow
def test_a_model_that_is_told_to_read_no_earlier_study_has_nothing_for_one(pairs):
    parts = build("debug", pairs, "model.earlier=false")
    model, [(_, sample), *_] = parts.model.eval(), linked(parts, "worse")
    assert not [name for name in model.state_dict() if "earlier" in name or "change" in name]
    assert not CHEST.compares(model.detokenise(model.collator()([sample]).rows[-1].tokens))
    study = replace(sample.study, earlier=EarlierStudy(sample.study, "No effusion."))
    assert not model.encode_cases(pairs, [Case(study, sample.examples)]).has_earlier(0)


@pytest.mark.slow
def test_a_resumed_run_on_pairs_ends_as_an_unbroken_one(pairs, debug_settings, interrupt):
    own = f"data={pairs.uri}", "model.findings.derive=true", "model.writer=composer"
    own += "train.epochs=1", "train.batch_size=32", "train.checkpoint_seconds=0"
    own += ("train.select=bleu_4",)
    unbroken, resumed = (debug_settings(*own, output=name) for name in ("unbroken", "resumed"))
    interrupt(resumed, 2)
    first, second = (
        load_file(open_model(train_local(one).run)[0].file_uri("model.safetensors"))
        for one in (unbroken, resumed)
    )
    assert first["change_planner.weight"].any()
    torch.testing.assert_close(first, second, atol=0, rtol=0)


@pytest.mark.slow
def test_two_workers_learn_from_pairs_what_one_does(pairs, on_two_workers):
    own = ["model.findings.derive=true", "model.dropout=0", "model.writer=composer"]
    settings = load_settings("debug", [*own, "train.batch_size=4"])

    def learned(group):
        parts = build_components(settings, pairs, ["train"], group)
        phase = Phase("test", "select", parts.model, parts.loader, parts.memory, 1, 1)
        trainer = Trainer(parts.parallel, phase)
        trainer.start_epoch()
        trainer.backward(parts.loader.read(parts.loader.sampler.global_batch(0)))
        named = parts.model.named_parameters()
        gradients = {name: one.grad for name, one in named if "earlier" in name}
        return gradients, parts.model.change_planner.state_dict()

    gradients, changes = learned(CPU)
    assert gradients["earlier.images.weight"].any() and changes["trusted"].any()
    for theirs, their_changes in on_two_workers(learned):
        torch.testing.assert_close(theirs, gradients, atol=1e-4, rtol=0)
        torch.testing.assert_close(their_changes, changes, atol=1e-2, rtol=1e-2)
