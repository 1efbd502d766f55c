import platform

import pytest
import torch
from transformers.activations import ACT2FN

from repsnet.models import packed_linear
from repsnet.models.decoding import beam_search
from repsnet.models.repsnet.beam_cache import BeamCache, generate
from repsnet.models.repsnet.packed_decoder import packed
from repsnet.settings.schema import DecodingConfig


def favour_the_end(decoder, bonus):
    """A random decoder would otherwise never stop."""
    shift = torch.zeros(len(decoder.vocabulary.tokens))
    shift[decoder.vocabulary.end] = bonus
    decoder.backbone.get_output_embeddings().register_forward_hook(lambda _m, _i, out: out + shift)


def next_logits(decoder, memory, written):
    tokens = torch.tensor([[decoder.vocabulary.start, *written]])
    return decoder(memory, tokens)[0, -1].log_softmax(dim=0)


def uncached_beam_search(decoder, memory, beams, limit):
    """The textbook search, one whole pass for each beam and step."""
    end, live, finished = decoder.vocabulary.end, [(0.0, [])], []
    for length in range(1, limit + 1):
        grown = [
            (score + step, [*text, token])
            for score, text in live
            for token, step in enumerate(next_logits(decoder, memory, text).tolist())
        ]
        grown.sort(reverse=True)
        finished += [(s / length, t) for s, t in grown[:beams] if t[-1] == end or length == limit]
        live = [(score, text) for score, text in grown if text[-1] != end][:beams]
        if len(finished) >= beams and live[0][0] / length <= max(finished)[0]:
            break
    return max(finished)[1]


@pytest.mark.parametrize("beams", [1, 3])
@torch.no_grad()
def test_a_cached_batch_writes_what_each_text_would_alone_and_uncached(decoder, memory, beams):
    favour_the_end(decoder, 3)
    settings = DecodingConfig(beams=beams, min_tokens=0, max_tokens=8, no_repeat_ngram=0)
    written = generate(decoder, memory, settings)
    for row, text in enumerate(written):
        own = memory[torch.tensor([row])]
        assert text.tokens == uncached_beam_search(decoder, own, beams, 8)
        loss = float(decoder.text_losses(own, [text.tokens]))
        assert text.log_probability == pytest.approx(-loss, abs=1e-3)


@pytest.mark.parametrize("conditioning", ["prefix", "cross-attention"])
def test_texts_that_end_early_leave_the_others_as_they_were(make_decoder, memory, conditioning):
    decoder = make_decoder("random:gpt2", conditioning)
    favour_the_end(decoder, 3)
    settings = DecodingConfig(beams=2, min_tokens=0, max_tokens=20, no_repeat_ngram=2)
    together = [text.tokens for text in generate(decoder, memory, settings)]
    alone = [generate(decoder, memory[torch.tensor([n])], settings)[0].tokens for n in range(5)]
    assert together == alone
    assert len({len(text) for text in together}) > 1


@pytest.mark.parametrize("beams", [1, 2])
def test_lengths_stay_within_their_limits(make_decoder, memory, beams):
    for bonus, length in ((50, 4 + 1), (-50, 9)):
        decoder = make_decoder()
        favour_the_end(decoder, bonus)
        settings = DecodingConfig(beams=beams, min_tokens=4, max_tokens=9, length_penalty=0)
        assert {len(text.tokens) for text in generate(decoder, memory, settings)} == {length}


def test_a_higher_length_penalty_gives_longer_texts(make_decoder, memory):
    decoder = make_decoder()
    favour_the_end(decoder, 3)
    short, long = (
        generate(decoder, memory, DecodingConfig(beams=4, max_tokens=20, length_penalty=penalty))
        for penalty in (0, 2)
    )
    assert sum(len(text.tokens) for text in long) > sum(len(text.tokens) for text in short)


@pytest.mark.parametrize("size", [1, 2])
def test_the_guard_stops_repeats(make_decoder, memory, size):
    decoder = make_decoder()

    def repeats(guard):
        settings = DecodingConfig(min_tokens=30, max_tokens=30, no_repeat_ngram=guard)
        texts = [text.tokens for text in generate(decoder, memory, settings)]
        grams = [[tuple(t[n : n + size]) for n in range(len(t) - size + 1)] for t in texts]
        return sum(len(own) - len(set(own)) for own in grams)

    assert repeats(0) > 0
    assert repeats(size) == 0


def test_sampling_varies_unless_the_nucleus_is_one_token(make_decoder, memory):
    decoder = make_decoder()
    torch.manual_seed(0)

    def texts(**settings):
        return [
            t.tokens for t in generate(decoder, memory, DecodingConfig(max_tokens=10, **settings))
        ]

    assert texts(sample=True) != texts(sample=True)
    assert texts(sample=True, top_p=1e-6) == texts()


@pytest.mark.parametrize("lora", [0, 2])
@pytest.mark.parametrize("backbone", ["random:gpt2", "random:bert"])
@torch.no_grad()
def test_half_weights_score_nearly_the_same_and_leave_the_decoder_alone(
    make_decoder, memory, backbone, lora
):
    decoder = make_decoder(backbone, "prefix", f"model.decoder.lora_rank={lora}")
    settings = DecodingConfig(beams=2, min_tokens=6, max_tokens=6)
    exact = generate(decoder, memory, settings)
    rounded = generate(packed(decoder), memory, settings)
    assert generate(decoder, memory, settings) == exact
    losses = decoder.text_losses(memory, [text.tokens for text in rounded])
    assert [-text.log_probability for text in rounded] == pytest.approx(losses.tolist(), abs=0.05)
    assert (rounded != exact) == (platform.machine() == "x86_64")


def test_half_weights_write_a_text_alike_in_any_batch(decoder, memory):
    decoder, settings = packed(decoder), DecodingConfig(beams=3, max_tokens=8)
    for row, text in enumerate(generate(decoder, memory, settings)):
        [alone] = generate(decoder, memory[torch.tensor([row])], settings)
        assert alone.tokens == text.tokens
        assert alone.steps == pytest.approx(text.steps, abs=1e-4)


@pytest.mark.parametrize(("beams", "texts"), [(1, 1), (3, 5)])
@torch.no_grad()
def test_an_int8_decoder_scores_nearly_as_the_original(
    make_decoder, memory, monkeypatch, beams, texts
):
    monkeypatch.setattr(packed_linear, "_INT8_FROM", 0)
    decoder, memory = make_decoder(), memory[:texts]
    written = generate(
        packed(decoder), memory, DecodingConfig(beams=beams, min_tokens=8, max_tokens=8)
    )
    exact = -decoder.text_losses(memory, [text.tokens for text in written])
    assert [text.log_probability for text in written] == pytest.approx(exact.tolist(), abs=0.3)


def test_the_cache_reuses_the_slots_of_beams_that_died(make_decoder, memory):
    decoder = make_decoder()
    cache = BeamCache(decoder, memory, beams=4, max_tokens=40)
    for layer in cache._layers:
        layer._store[:, 7:] = torch.nan  # as fresh memory may be
    written = beam_search(cache, DecodingConfig(beams=4, min_tokens=40))
    assert cache._length < 7 + 3 * 40
    exact = -decoder.text_losses(memory, [text.tokens for text in written])
    assert [text.log_probability for text in written] == pytest.approx(exact.tolist(), abs=1e-2)


def test_a_text_that_has_used_every_token_ends_before_its_minimum(make_decoder, memory):
    decoder = make_decoder()
    size = len(decoder.vocabulary.tokens)
    settings = DecodingConfig(min_tokens=size + 5, max_tokens=size + 5, no_repeat_ngram=1)
    [text] = generate(decoder, memory[:1], settings)
    assert text.finished and sorted(text.tokens) == list(range(size))


@pytest.mark.parametrize("activation", ["gelu_pytorch_tanh", "relu"])
@torch.no_grad()
def test_the_packed_gpt2_keeps_its_activation_and_attention_scale(make_decoder, memory, activation):
    decoder = make_decoder()
    decoder.backbone.config.activation_function = activation
    for number, block in enumerate(decoder.backbone.transformer.h, 2):
        block.mlp.act, block.attn.scaling = ACT2FN[activation], 1 / number
    for weight in decoder.parameters():
        weight.copy_(weight.half())  # so packing rounds nothing
    settings = DecodingConfig(beams=2, min_tokens=6, max_tokens=6)
    both = (generate(one, memory, settings) for one in (packed(decoder), decoder))
    for ours, theirs in zip(*both, strict=True):
        assert ours.steps == pytest.approx(theirs.steps, abs=5e-5)
