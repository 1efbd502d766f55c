"""Seconds to write 48 tokens, beside transformers in fp32 and CTranslate2 in int8.

The peers run the stock GPT-2 of the model's size, on a prompt as long as the model's prefix.
CTranslate2 runs it twice: whole, and cut to a vocabulary as small as the model's.
Needs `pip install ctranslate2`.
"""

import argparse
import json
import tempfile
from collections.abc import Callable
from copy import deepcopy
from functools import partial

import ctranslate2
import torch
import transformers
from runs import table
from timing import medians, peak_memory

from repsnet.inference.metadata import load_model, open_model
from repsnet.models.repsnet.beam_cache import generate
from repsnet.models.repsnet.decoder import Decoder
from repsnet.models.repsnet.memory import Memory, round_up
from repsnet.models.repsnet.model import RepsNet
from repsnet.models.repsnet.packed_decoder import packed
from repsnet.settings.schema import DecodingConfig

TOKENS = 48
CASES = {"one greedy": (1, 1), "one beam 4": (1, 4), "eight beam 4": (8, 4)}

Writer = Callable[[int, int, int], list[int]]  # texts, beams and tokens, to the lengths written


def prefix_length(network: RepsNet) -> int:
    """For a question about two images, with one finding and the longest prior context."""
    model = network.settings.model
    images = 2 * (1 + network.memory_builder.grid**2)
    return round_up(2 + images + model.prior.neighbours * model.prior.tokens)


def ours(decoder: Decoder, prefix: int) -> Writer:
    def write(texts: int, beams: int, tokens: int) -> list[int]:
        memory = Memory(
            torch.randn(texts, prefix, decoder.memory_width), torch.ones(texts, prefix).bool()
        )
        settings = DecodingConfig(beams=beams, min_tokens=tokens, max_tokens=tokens)
        return [len(text.tokens) for text in generate(decoder, memory, settings)]

    return write


def stock(network: RepsNet, vocabulary: int | None = None) -> transformers.PreTrainedModel:
    model = transformers.AutoModelForCausalLM.from_pretrained(
        network.settings.model.decoder.backbone, n_layer=network.decoder.layers, dtype=torch.float32
    )
    if vocabulary:
        model.resize_token_embeddings(vocabulary)
    return model.eval()


def with_transformers(model: transformers.PreTrainedModel, prefix: int) -> Writer:
    def write(texts: int, beams: int, tokens: int) -> list[int]:
        prompt = torch.randint(1, 500, (texts, prefix))
        written = model.generate(
            prompt,
            attention_mask=torch.ones_like(prompt),
            num_beams=beams,
            do_sample=False,
            min_new_tokens=tokens,
            max_new_tokens=tokens,
            eos_token_id=0,
            pad_token_id=0,
        )
        return [written.shape[1] - prefix] * texts

    return write


def with_ctranslate2(model: transformers.PreTrainedModel, prefix: int) -> Writer:
    names = [str(token) for token in range(model.config.vocab_size)]
    spec = ctranslate2.converters.transformers.GPT2Loader().get_model_spec(deepcopy(model))
    spec.register_vocabulary(names)
    spec.config.bos_token = spec.config.eos_token = spec.config.unk_token = names[0]
    spec.validate()
    spec.optimize(quantization="int8")
    with tempfile.TemporaryDirectory() as folder:
        spec.save(folder)
        generator = ctranslate2.Generator(
            folder, compute_type="int8", intra_threads=torch.get_num_threads()
        )

    def write(texts: int, beams: int, tokens: int) -> list[int]:
        prompts = [[names[t] for t in row] for row in torch.randint(1, 500, (texts, prefix))]
        results = generator.generate_batch(
            prompts,
            beam_size=beams,
            min_length=tokens,
            max_length=tokens,
            include_prompt_in_result=False,  # so the prompt takes one pass, not one a token
        )
        return [len(result.sequences_ids[0]) for result in results]

    return write


def checked(write: Writer, texts: int, beams: int, tokens: int) -> None:
    if (lengths := write(texts, beams, tokens)) != [tokens] * texts:
        raise SystemExit(f"error: {tokens} tokens were asked for, and {lengths} were written.")


def timed(writers: dict[str, Writer], tokens: int, repeats: int) -> dict[str, dict[str, float]]:
    return {
        case: medians(
            {name: partial(checked, write, *shape, tokens) for name, write in writers.items()},
            repeats,
        )
        for case, shape in CASES.items()
    }


def main() -> None:
    command = argparse.ArgumentParser(description=__doc__)
    command.add_argument("model", help="a model whose decoder is a GPT-2, such as report-tuned")
    command.add_argument("--json", action="store_true", help="only each system's seconds")
    command.add_argument("--repeats", type=int, default=5)
    arguments = command.parse_args()
    transformers.logging.set_verbosity_error()
    transformers.logging.disable_progress_bar()
    network = load_model(*open_model(arguments.model)).eval()
    decoder = network.decoder
    if decoder is None or decoder.spec.architecture != "gpt2":
        raise SystemExit(f"error: {arguments.model} has no GPT-2 decoder. Train report-tuned.")

    prefix, cut, whole = prefix_length(network), len(decoder.vocabulary.tokens), stock(network)
    writers = {
        "repsnet": ours(packed(decoder), prefix),
        "transformers": with_transformers(whole, prefix),
        "ctranslate2": with_ctranslate2(whole, prefix),
        "ctranslate2, cut vocabulary": with_ctranslate2(stock(network, cut), prefix),
    }
    if arguments.json:
        print(json.dumps(timed(writers, TOKENS, arguments.repeats)))
        return
    writers["repsnet, fp32"] = ours(decoder, prefix)
    seconds, first = timed(writers, TOKENS, arguments.repeats), timed(writers, 1, 1)
    print(
        f"blocks: {decoder.layers}; prefix: {prefix}; new tokens: {TOKENS}; vocabulary: {cut}; "
        f"threads: {torch.get_num_threads()}. In brackets: up to the first token.\n"
    )
    rows = [
        [
            name,
            *(f"{seconds[case][name]:.3f} ({first[case][name]:.3f})" for case in CASES),
            f"{peak_memory(partial(write, 8, 4, TOKENS)) / 2**20:.0f}",
        ]
        for name, write in writers.items()
    ]
    rows += [
        [
            f"times as fast as {peer}",
            *(f"{one[peer] / one['repsnet']:.2f}" for one in seconds.values()),
            "",
        ]
        for peer in ("transformers", "ctranslate2", "ctranslate2, cut vocabulary")
    ]
    table(["seconds", *CASES, "peak MiB beyond the weights"], rows)


if __name__ == "__main__":
    main()
