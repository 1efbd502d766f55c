import math
import random

import pytest
from tokenizers import Tokenizer, decoders, models, normalizers, pre_tokenizers, trainers

from repsnet.inference.spans import AlignedText, TextStream
from repsnet.models.decoding import Hypothesis
from repsnet.models.encoders.spec import BackboneSpec, PreprocessorConfig
from repsnet.models.repsnet.token_vocabulary import TokenVocabulary

REPORT = "A 1.5 cm nodule (left-sided) on CT at 10:30. It's 5 µm a/s. No effusion!"


@pytest.fixture(scope="module", params=["bytes", "word pieces"])
def vocabulary(request):
    """Small enough to split words, as GPT-2's and an uncased BERT's do."""
    options = {"special_tokens": ["[CLS]", "[SEP]"], "show_progress": False}
    if request.param == "bytes":
        tokenizer = Tokenizer(models.BPE())
        tokenizer.pre_tokenizer = pre_tokenizers.ByteLevel(add_prefix_space=False)
        tokenizer.decoder, trainer = (
            decoders.ByteLevel(),
            trainers.BpeTrainer(vocab_size=45, **options),
        )
    else:
        tokenizer = Tokenizer(models.WordPiece())
        tokenizer.normalizer = normalizers.BertNormalizer()
        tokenizer.pre_tokenizer = pre_tokenizers.BertPreTokenizer()
        tokenizer.decoder = decoders.WordPiece()
        trainer = trainers.WordPieceTrainer(vocab_size=10, **options)
    tokenizer.train_from_iterator([REPORT], trainer)
    spec = BackboneSpec("{}", PreprocessorConfig(start=0, end=1), tokenizer.to_str())
    return TokenVocabulary(spec, range(tokenizer.get_vocab_size()), {"ct": "CT"}, cased=True)


def test_no_streamed_piece_is_ever_taken_back(vocabulary):
    rng = random.Random(0)
    texts = [rng.choices(vocabulary.tokens[2:], k=25) for _ in range(300)]
    for tokens in (vocabulary.encode(REPORT), *texts):
        pieces = []
        stream = TextStream(pieces.append)
        for count in range(len(tokens) + 1):
            stream.extend(TextStream.settled(vocabulary.decode(tokens[:count])))
        stream.extend(vocabulary.decode(tokens))
        assert "".join(pieces) == vocabulary.decode(tokens)


@pytest.mark.parametrize("word", ["1.5", "nodule", "left-sided", "CT", "µm", "effusion"])
def test_a_words_confidence_is_the_product_of_its_own_tokens(vocabulary, word):
    start = REPORT.index(word)
    before, own = (
        len(vocabulary.encode(REPORT[:end].rstrip())) for end in (start, start + len(word))
    )
    tokens = [*vocabulary.encode(REPORT), vocabulary.end]
    if not vocabulary.decode(tokens[before : before + 1]):
        before += 1  # a space that is a token of its own
    steps = [math.log(0.5) * (before <= at < own) for at in range(len(tokens))]
    text = AlignedText.of(Hypothesis(tokens, steps), vocabulary.decode)
    doubtful = {text.text[w.start : w.end]: w.confidence for w in text.words() if w.confidence < 1}
    assert doubtful == {word: pytest.approx(0.5 ** (own - before))}


def test_an_empty_text_has_no_words(vocabulary):
    assert AlignedText.of(Hypothesis([vocabulary.end], [0.0]), vocabulary.decode).words() == []
