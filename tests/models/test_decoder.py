import pytest
import torch

from repsnet.models.activation_checkpointing import checkpoint_blocks
from repsnet.models.repsnet.beam_cache import BeamCache
from repsnet.models.repsnet.memory import Memory

TOKENS = torch.randint(0, 20, (5, 9), generator=torch.Generator().manual_seed(2))


def equation_6(decoder, memory, tokens):
    """One text through GPT-2, with the attention of RepsNet's appendix B written out."""
    gpt = decoder.backbone.transformer
    length, width = len(tokens), gpt.config.n_embd
    to_keys_and_values = decoder.prefix.weight.view(-1, 2, width, memory.shape[1])
    biases = decoder.prefix.bias.view(-1, 2, width)
    hidden = gpt.wte(tokens) + gpt.wpe(torch.arange(length))
    visible = torch.cat([torch.ones(length, length).tril(), torch.ones(length, len(memory))], 1)
    for block, (w_k, w_v), (b_k, b_v) in zip(gpt.h, to_keys_and_values, biases, strict=True):
        queries, keys, values = block.attn.c_attn(block.ln_1(hidden)).chunk(3, dim=1)
        keys = torch.cat([keys, memory @ w_k.T + b_k])
        values = torch.cat([values, memory @ w_v.T + b_v])
        heads = []
        for q, k, v in zip(*(x.chunk(2, dim=1) for x in (queries, keys, values)), strict=True):
            scores = (q @ k.T / q.shape[1] ** 0.5).masked_fill(visible == 0, -torch.inf)
            heads.append(scores.softmax(dim=1) @ v)
        hidden = hidden + block.attn.c_proj(torch.cat(heads, dim=1))
        hidden = hidden + block.mlp(block.ln_2(hidden))
    return gpt.ln_f(hidden) @ gpt.wte.weight.T


def test_prefix_conditioning_is_equation_6(make_decoder, memory):
    decoder = make_decoder()
    logits = decoder(memory, TOKENS)
    for row, tokens in enumerate(TOKENS):
        expected = equation_6(decoder, memory.tokens[row, memory.mask[row]], tokens)
        torch.testing.assert_close(logits[row], expected, atol=2e-5, rtol=0)


@torch.no_grad()
def test_cached_steps_equal_one_uncached_pass(decoder, memory):
    plain = decoder(memory, TOKENS)
    memory = Memory(memory.tokens, memory.mask, findings_bias=memory.tokens[:, -1])
    assert not torch.allclose(decoder(memory, TOKENS), plain, atol=1e-2)
    draft = BeamCache(decoder, memory, beams=1, max_tokens=9)
    stepped = torch.stack([draft.step(column) for column in TOKENS.T.tolist()], dim=1)
    torch.testing.assert_close(stepped, decoder(memory, TOKENS), atol=5e-5, rtol=0)


def test_the_text_depends_on_the_memory_and_not_on_its_padding(decoder, memory):
    logits = decoder(memory, TOKENS)
    noise = torch.randn_like(memory.tokens)
    padded = Memory(memory.tokens + noise * ~memory.mask[..., None], memory.mask)
    torch.testing.assert_close(decoder(padded, TOKENS), logits)
    assert not torch.allclose(decoder(Memory(noise, memory.mask), TOKENS), logits, atol=1e-2)


def test_losses_of_a_batch_are_those_of_its_texts_alone(decoder, memory):
    memory = memory[torch.arange(20) % 5]
    texts = [TOKENS[row % 5, : 1 + row * 7 % 9].tolist() for row in range(20)]
    alone = [decoder.text_losses(memory[torch.tensor([n])], [t]) for n, t in enumerate(texts)]
    torch.testing.assert_close(decoder.text_losses(memory, texts), torch.cat(alone))


def test_gradient_checkpointing_changes_neither_loss_nor_gradients(decoder, memory):
    passes = []
    block = next(m for n, m in decoder.named_modules() if n.endswith(("0.mlp", "0.intermediate")))
    block.register_forward_pre_hook(lambda *_: passes.append(1))

    def gradients():
        tokens = memory.tokens.clone().requires_grad_()
        loss = decoder.train().text_losses(Memory(tokens, memory.mask), TOKENS.tolist()).sum()
        return loss, torch.autograd.grad(loss, [tokens, *decoder.parameters()])

    plain = gradients()
    checkpoint_blocks(decoder)
    torch.testing.assert_close(gradients(), plain)
    assert plain[1][0].abs().sum() > 0
    assert len(passes) == 3  # once plain, then once and again in the backward pass


@pytest.mark.parametrize("conditioning", ["prefix", "cross-attention"])
def test_lora_trains_adapters_and_conditioning_only(make_decoder, conditioning):
    decoder = make_decoder("random:gpt2", conditioning, "model.decoder.lora_rank=2")
    trained = [name for name, p in decoder.named_parameters() if p.requires_grad]
    new = [name for name in trained if "lora" not in name]
    assert 0 < len(new) < len(trained)
    assert all("cross" in name or name.startswith("prefix") for name in new)
