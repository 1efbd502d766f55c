import json

import numpy as np
import pytest
import torch
from PIL import Image

from repsnet.cli.main import main
from repsnet.cli.views import view
from repsnet.data.phantoms import SIDE_QUESTION
from repsnet.data.schema import FINDINGS_QUESTION
from repsnet.inference.answering import Answerer
from repsnet.inference.explanations import add_explanations
from repsnet.inference.inputs import StudyInput
from repsnet.inference.overlays import overlay
from repsnet.inference.replies import Answer, Heatmap, Reply, Sentence, Word
from repsnet.models.image_tokens import ImageTokens
from repsnet.models.repsnet.grad_cam import GradCam


def cells(heatmaps):
    return np.array([heatmap.rows for heatmap in heatmaps])


@pytest.mark.parametrize(
    "overrides",
    [
        ["model.vision.backbone=random:resnet", "model.vision.frozen=false"],
        ["model.vision.backbone=random:cvt", "model.decoder.conditioning=cross-attention"],
        ["model.vision.frozen=false", "model.fusion=none", "model.findings.condition=false"],
    ],
    ids=["tuned CNN", "frozen CvT", "tuned ViT"],
)
def test_every_answer_and_sentence_has_a_map_for_each_image(components, pictures, overrides):
    own = components(
        *overrides,
        "decoding.check=false",
        "decoding.no_repeat_ngram=1",
        "decoding.min_tokens=4",
        "decoding.max_tokens=4",
    )
    with torch.no_grad():
        views = own.model.image_features.of_images(pictures[:2])
    answerer = Answerer(own.model, None, own.model.settings.decoding)
    [answered] = answerer.answer(views, [StudyInput((), [SIDE_QUESTION, FINDINGS_QUESTION])])
    saliency = own.model.saliency(views, None, answered.findings)
    add_explanations(own.model, answered, saliency, views.layouts[0].roles)
    closed, text = answered.answers
    assert text.sentences
    for part in (closed, text, *text.sentences):
        assert [heatmap.image for heatmap in part.heatmaps] == [0, 1]
        maps = cells(part.heatmaps)
        assert maps.shape == (2, 4, 4) and maps.max() == 1 and 0 <= maps.min() < 1
    assert (cells(closed.heatmaps) != cells(text.heatmaps)).any()


@pytest.mark.parametrize("backbone", ["vit", "resnet"])
def test_a_cell_is_the_answers_sensitivity_to_a_region_that_favours_it(
    components, pictures, backbone
):
    own = components(f"model.vision.backbone=random:{backbone}", "images.size=32")
    network, label = own.model, own.model.task.label("left")
    views, scale = own.model.image_features.of_images(pictures[:1]), network.standardiser
    [heatmap] = GradCam(network, views, None, {}).of_label(SIDE_QUESTION, label)

    standard = ((views.tokens[0, 0, 1:] - scale.region_mean) / scale.region_std).requires_grad_()
    regions = views.tokens[0, 0, 1:] + (standard - standard.detach()) * scale.region_std
    first = regions.amax(dim=0) if backbone == "resnet" else views.tokens[0, 0, 0]
    tokens = torch.cat([first[None], regions])[None, None]
    encoded = network.encode(
        ImageTokens(tokens, views.mask, views.counts), [None], [[SIDE_QUESTION]]
    )
    chance = network.probabilities(encoded)[0, label]
    [slope] = torch.autograd.grad(chance, standard)

    favours = (slope * standard).sum(dim=1) > 0
    expected = (slope.norm(dim=1) * favours).view(4, 4).numpy()
    assert 0 < favours.sum() < 16
    assert (heatmap / heatmap.max()).view(4, 4).numpy() == pytest.approx(
        expected / expected.max(), abs=2e-3
    )


def test_maps_follow_their_images_and_change_no_answer(model, pictures):
    plain = model.answer(pictures[:2]).answers
    there, back = (
        model.answer(two, heatmaps=True).answers for two in (pictures[:2], pictures[1::-1])
    )
    assert not any(answer.heatmaps for answer in plain)
    assert [(a.answer, a.confidence) for a in plain] == [(a.answer, a.confidence) for a in there]
    for one, other in zip(there, back, strict=True):
        assert cells(one.heatmaps) == pytest.approx(cells(other.heatmaps)[::-1], abs=2e-3)


def test_an_overlay_colours_only_where_the_map_is_warm():
    rows = np.zeros((4, 4))
    rows[0, 3] = 1
    drawn = np.asarray(overlay(Image.new("L", (80, 40), 90), Heatmap(image=0, rows=rows.tolist())))
    assert drawn.shape == (40, 80, 3) and drawn[4, 75, 0] > 150
    assert (drawn[20:] == 90).all() and (drawn[:, :40] == 90).all()


def test_predict_fills_in_a_template_and_draws_its_heatmaps(debug_run, pictures, tmp_path, capsys):
    def predict(*more):
        with pytest.raises(SystemExit) as ended:
            main(["predict", debug_run, str(scan), "--overlays", str(folder), *more])
        return ended.value.code, *capsys.readouterr()

    scan, folder = tmp_path / "scan.png", tmp_path / "maps"
    pictures[0].save(scan)
    sections = json.loads(predict("--template", "chest-xray", "--json")[1])["sections"]
    drawn = len(sections) + len(sections[0]["answer"]["sentences"])
    assert len(sections) == 14 and len(list(folder.iterdir())) == drawn
    assert Image.open(folder / "answer-1-sentence-1-image-1.png").size == pictures[0].size
    status, _, messages = predict("-q", SIDE_QUESTION)
    assert status == 2 and "--overwrite" in messages
    assert "Leave out -q" in predict("-q", "Why?", "--template", "model")[2]
    assert "heatmap: " in predict("-q", SIDE_QUESTION, "--overwrite")[1]
    assert [file.name for file in folder.iterdir()] == ["answer-1-image-1.png"]


def test_printed_text_shows_abstention_doubtful_words_and_peaks():
    peak = Heatmap(image=0, rows=[[0, 1], [0.5, 0]])
    side = Answer(question="Side?", answer="left", confidence=0.4, kind="closed", abstained=True)
    text = Answer(question="And?", answer="Fine. A mass.", confidence=0.7, kind="open")
    text.words = [Word(start=0, end=4, confidence=0.9), Word(start=8, end=12, confidence=0.2)]
    text.sentences = [Sentence(start=0, end=5), Sentence(start=6, end=13, heatmaps=[peak])]
    printed = "\n".join(view(Reply(model="m", answers=[side, text])))
    assert "too unsure; the best guess is left (confidence 0.40)" in printed
    assert 'doubtful:  "mass" (sentence 2, 0.20)\n' in printed
    assert "sentence 2: strongest at 75% across and 25% down" in printed
