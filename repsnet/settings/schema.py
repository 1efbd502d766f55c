"""Every setting of a training run. The docstring under each is its entry in the reference."""

from typing import Annotated, Literal, Self

from pydantic import BaseModel, ConfigDict, Field, field_validator, model_validator

Count = Annotated[int, Field(ge=0)]
Positive = Annotated[int, Field(ge=1)]
Amount = Annotated[float, Field(ge=0)]
Rate = Annotated[float, Field(gt=0)]
Fraction = Annotated[float, Field(ge=0, le=1)]
Dropout = Annotated[float, Field(ge=0, lt=1)]

# These say where and how a run is computed, not what it is, so they may differ when it resumes.
FREE = {
    *("name", "data", "output", "backbones"),
    *("train.workers", "train.cpus", "train.gpu", "train.retries", "train.feature_cache"),
    *("train.loader_workers", "train.checkpoint_seconds", "train.gradient_checkpointing"),
    "train.sharding",
    "decoding.target_accuracy",  # it marks answers, and changes no weight and no score
}

Metric = Literal[
    "accuracy",
    "bleu_1",
    "bleu_2",
    "bleu_3",
    "bleu_4",
    "rouge_l",
    "cider",
    "clef_bleu",
    "findings_f1_micro",
    "findings_f1_macro",
    "findings_f1_five",
    "findings_f1_all",
]

Window = Literal["brain", "subdural", "stroke", "lung", "soft-tissue", "liver", "bone"]


class Config(BaseModel):
    model_config = ConfigDict(extra="forbid", frozen=True, allow_inf_nan=False)


class AugmentConfig(Config):
    color_jitter: Fraction = 0
    """The largest relative change of brightness, contrast and saturation."""
    erasing: Fraction = 0
    """The probability of greying out 2% to 10% of an image."""
    rotation: Annotated[float, Field(ge=0, le=45)] = 0
    """The largest angle, in degrees. There is no flip, which would swap left and right."""

    @property
    def enabled(self) -> bool:
        return bool(self.color_jitter or self.erasing or self.rotation)


class ImagesConfig(Config):
    size: Annotated[int, Field(ge=32, le=2048)] = 224
    """Images are resized to this square, never cropped."""
    windows: Annotated[tuple[Window, ...], Field(max_length=3)] = ("lung", "soft-tissue", "bone")
    """A CT is read through these, one to a colour channel. With none, through the file's own."""
    pooling: Literal["key-slices", "even"] = "key-slices"
    """`key-slices` reads a series or clip up to `max_slices`, and keeps the slices that speak most
    for each finding. `even` reads 16 images of a study, evenly spaced."""
    max_slices: Annotated[int, Field(ge=16, le=2048)] = 2048
    """Of a study, under `key-slices`. More are thinned evenly, and the reply says so."""
    augment: AugmentConfig = AugmentConfig()


class TextConfig(Config):
    formatting: Literal["none", "lower", "no-punctuation", "no-stop-words", "stemmed"] = "none"
    """Of generated training text; each choice includes those before it. The last three are for
    benchmarks: they lose "1.5 cm", and the last two "no"."""
    clean_questions: bool = True
    """Ignore a question's case and punctuation."""
    clean_reports: bool = True
    """Train on text without placeholders, comparisons, calls and identifiers."""
    min_answer_count: Count = 0
    """Closed answers seen fewer times are left out of training. At most 10,000 different ones may
    remain, and 2,000 for one field."""
    max_question_tokens: Annotated[int, Field(ge=4)] = 32
    """Longer questions are cut, with a warning."""
    max_answer_tokens: Annotated[int, Field(ge=4)] = 128
    """Longer training texts are cut and counted. Context is read up to this length too."""

    @property
    def keeps_sentences(self) -> bool:
        """The other formattings delete the periods that text is read by."""
        return self.formatting in ("none", "lower")


class EncoderConfig(Config):
    backbone: str | None
    pretrained: bool = True
    """False keeps the architecture and draws random weights."""
    frozen: bool = True
    """False fine-tunes the encoder."""
    tuned_blocks: Positive | None = None
    """Fine-tune only this many of a transformer's last blocks."""

    @model_validator(mode="after")
    def _tuned_blocks_are_not_frozen(self) -> Self:
        if self.frozen and self.tuned_blocks:
            raise ValueError("tuned_blocks has no effect on a frozen encoder. Set its frozen=false")
        return self


class VisionConfig(EncoderConfig):
    backbone: str = "facebook/dinov2-small"
    """A transformers, timm or open_clip encoder: a Hugging Face id, a folder or `s3://` folder."""
    layers: Positive | None = None
    """Keep only the first blocks, counted through the stages. ResNet, ResNeXt, CvT stay whole."""
    joined: tuple[Positive, ...] = ()
    """Earlier blocks of a frozen ViT, counted from 1, whose channels are joined to the last's."""
    freeze_batch_norm: bool = False
    """Keep the batch norm statistics while fine-tuning. Otherwise each worker uses its own."""
    grid: Positive = 14
    """The side of the adaptive pool over the image tokens."""

    @model_validator(mode="after")
    def _joined_blocks_are_frozen(self) -> Self:
        if self.joined and not self.frozen:
            raise ValueError("joined needs a frozen encoder. Set model.vision.joined=[]")
        return self


class TextEncoderConfig(EncoderConfig):
    backbone: str | None = "sentence-transformers/all-MiniLM-L6-v2"
    """A BERT-family encoder of questions and answers; null for a plain captioner."""


class ContrastConfig(Config):
    weight: Amount = 0.1
    """Of the contrastive loss; 0 removes the head."""
    temperature: Rate = 0.1
    """Divides the similarities in the contrastive loss."""
    width: Positive = 256
    """Of the embeddings that the index holds."""
    same_answer_positive: bool = True
    """False makes every other row a negative, as in the paper."""


class FindingsConfig(Config):
    vocabulary: str | None = "auto"
    """`chest`, a YAML file, or null. `auto` takes a shipped one only if it fits the reports."""
    derive: bool | None = None
    """Add the vocabulary's findings as yes/no fields, model-labelled from the training text. Null
    does so if a vocabulary is named."""
    group: str | None = None
    """Derive only this group of findings, such as `core`."""
    condition: bool = True
    """Give the closed fields' answers to the decoder."""
    lead: bool = False
    """Train the decoder to state findings first, and let the planned ones start its text."""
    probe: bool = True
    """Fit the planner, and a linear probe for other closed fields. Needs a frozen vision
    encoder."""
    rare_weight: Fraction = 0.5
    """A field's answer is weighted by its count to the minus this power."""

    @property
    def derives(self) -> bool:
        """Whoever names a vocabulary wants its findings planned, unless they say otherwise."""
        return self.vocabulary not in ("auto", None) if self.derive is None else self.derive


class VoteConfig(Config):
    weight: Amount = 0
    """Of the kernel ridge head, beside the classifier's logits. Needs frozen encoders."""
    image_focus: Amount = 4
    """How fast the kernel falls as two studies' images differ; 0 ignores them."""
    penalty: Annotated[float, Field(ge=0.01)] = 0.1  # less, and rounding can break the fit
    """The ridge penalty: more trusts each training answer less."""
    by_answers: Annotated[float, Field(ge=0, lt=1)] = 0  # a removal fits it again from the words
    """How far two questions count as alike for taking like answers, and not for their words."""
    max_support: Annotated[int, Field(ge=1, le=32_768)] = 8192
    """Training answers that it keeps. The fit takes 12 bytes times their number squared."""


class DecoderConfig(Config):
    backbone: str | None = None
    """A GPT-2 or BERT model, which writes open answers."""
    pretrained: bool = True
    """False keeps the architecture and draws random weights."""
    conditioning: Literal["prefix", "cross-attention"] = "prefix"
    """How the decoder reads the images and the question."""
    layers: Positive | None = None
    """Keep only the first blocks."""
    image_grid: Positive = 2
    """The side of the grid of image tokens that the decoder gets."""
    cut_vocabulary: bool = True
    """Keep only the tokens of the training text."""
    lora_rank: Count = 0
    """Above 0, freeze the decoder and train LoRA adapters of this rank."""
    dropout: Dropout = 0.1
    """Inside the decoder."""


class PriorConfig(Config):
    neighbours: Count = 0
    """How many retrieved training answers the decoder is given."""
    source: Literal["retrieved", "own"] = "retrieved"
    """`own` trains with the true text as context, as in the paper."""
    dropout: Dropout = 0.3
    """The share of training texts that get no prior context."""
    tokens: Annotated[int, Field(ge=4)] = 48
    """How many are read from each neighbour."""


class VlmConfig(Config):
    backbone: str = "HuggingFaceTB/SmolVLM-256M-Instruct"
    """The base, an image-text model: a Hugging Face id, a folder or an `s3://` folder."""
    revision: Annotated[str, Field(pattern=r"^[0-9a-f]{40}([0-9a-f]{24})?$")] | None = None
    """The base's full commit hash. Null takes the newest, and the model records which that was."""
    weights: Literal["fp32", "bf16", "nf4"] = "fp32"
    """How the frozen base is held. `nf4` is QLoRA, and needs a GPU and the `qlora` extra."""
    lora_rank: Positive = 8
    """Of the adapters on the language model's linear layers. They train at
    `train.decoder_learning_rate`."""
    tuned_blocks: Positive | None = None
    """Adapt only this many of the last blocks. Without `image_adapter`, the backward pass then
    skips the others."""
    image_adapter: bool = True
    """Also train a linear map of the image tokens, at `train.learning_rate`."""
    answer_beams: Annotated[int, Field(ge=1, le=256)] = 5
    """The beam width of the search among many closed answers. A few answers are all scored."""
    self_contained: bool = False
    """Store the base with the adapter, so that the model loads with no hub and no mirror."""
    trust_remote_code: bool = False
    """Run Python code from the base's repository. Loading such a model also takes
    `REPSNET_TRUST_REMOTE_CODE=1`."""


class ModelConfig(Config):
    family: str = "repsnet"
    """`repsnet`, or `vlm` for a pretrained vision-language model."""
    vision: VisionConfig = VisionConfig()
    text: TextEncoderConfig = TextEncoderConfig()
    fusion: Literal["ban", "none"] = "ban"
    """`none` reads no question, and only knows which of the report's fields is meant."""
    glimpses: Positive = 2
    """Attention maps of the fusion."""
    width: Positive = 384
    """Of the joint features."""
    classifier_width: Positive = 1024
    """Of the classifier's hidden layer."""
    dropout: Dropout = 0.2
    """Outside the backbones."""
    context: bool = True
    """Read each study's context, if the data has any."""
    earlier: bool = True
    """Read the patient's earlier study and its report, if the data links any."""
    blind: bool = False
    """Give the model no image: a control."""
    contrast: ContrastConfig = ContrastConfig()
    findings: FindingsConfig = FindingsConfig()
    vote: VoteConfig = VoteConfig()
    writer: Literal["decoder", "composer"] = "decoder"
    """`composer` words the plan in training sentences, and needs a planner but no decoder."""
    decoder: DecoderConfig = DecoderConfig()
    prior: PriorConfig = PriorConfig()
    vlm: VlmConfig = VlmConfig()

    @property
    def contrasts(self) -> bool:
        """Whether it has a contrastive head, and so can index an answer without its images."""
        return self.family == "repsnet" and self.contrast.weight > 0

    @model_validator(mode="after")
    def _vlm_settings_are_not_ignored(self) -> Self:
        if self.family == "repsnet" and self.vlm != VlmConfig():
            raise ValueError(
                "model.vlm.* has no effect on the repsnet family. Start from the preset vlm-small"
            )
        return self

    @model_validator(mode="after")
    def _text_encoder_is_there_when_needed(self) -> Self:
        if not self.text.backbone and (
            self.fusion == "ban" or self.contrast.weight or self.prior.neighbours
        ):
            raise ValueError(
                "fusion, contrast and prior context need a text encoder. Name one in "
                "model.text.backbone, or set model.fusion=none model.contrast.weight=0 "
                "model.prior.neighbours=0"
            )
        return self

    @model_validator(mode="after")
    def _voters_features_stay_as_fitted(self) -> Self:
        if self.vote.weight and not (self.vision.frozen and self.text.frozen):
            raise ValueError(
                "the vote is fitted once, on frozen encoders. Set model.vision.frozen=true "
                "model.text.frozen=true, or model.vote.weight=0"
            )
        return self


class SelfCriticalConfig(Config):
    epochs: Count = 0
    """Epochs of self-critical sequence training at the end."""
    reward: Literal["cider", "findings_f1"] = "cider"
    """The score that self-critical training raises."""
    learning_rate: Rate = 1e-5
    """For the self-critical epochs."""


class TrainConfig(Config):
    epochs: Positive = 20
    """Passes over the training split."""
    batch_size: Positive = 16
    """Studies in an optimiser step, over all workers."""
    questions_per_study: Positive | None = None
    """Sample a study with at most this many of its questions at a time."""
    accumulation: Positive = 1
    """Micro-batches in a step; each has its own contrastive negatives."""
    learning_rate: Rate = 1e-3
    """For new layers."""
    backbone_learning_rate: Rate = 1e-5
    """For fine-tuned vision and text encoders."""
    decoder_learning_rate: Rate = 1e-4
    """For the decoder's backbone."""
    weight_decay: Amount = 0.01
    """AdamW's, on matrices only."""
    schedule: Literal["cosine", "linear", "constant"] = "cosine"
    """Of the learning rate, after the warm-up."""
    warmup: Fraction = 0.05
    """The share of the steps in which the learning rate rises."""
    clip: Rate | None = 1.0
    """The largest gradient norm."""
    average_epochs: Amount = 0
    """Validate and keep a moving average of the weights (EMA) over about this many epochs."""
    precision: Literal["auto", "fp32", "bf16", "fp16"] = "auto"
    """`auto` is bf16 where the processor or GPU has it, fp16 on other GPUs, else fp32. On a GPU,
    frozen encoders, validation and prediction follow `auto` unless this is `fp32`."""
    gradient_checkpointing: bool = False
    """Recompute transformer blocks to save memory."""
    select: Annotated[tuple[Metric, ...], Field(min_length=1)] = ("accuracy",)
    """The validation score that picks the epoch, or a list of scores to average."""
    patience: Positive | None = None
    """Stop after this many epochs without a gain of `min_delta`."""
    min_delta: Amount = 0
    """The least gain that `patience` counts."""
    refit: bool = False
    """Train again, on the training and validation splits together."""
    scst: SelfCriticalConfig = SelfCriticalConfig()
    cache_features: bool = True
    """Keep a frozen vision encoder's features. Rules out augmentation."""
    feature_cache: str | None = None
    """A folder or bucket for those features, to share them between nodes and runs."""
    checkpoint_seconds: Amount = 60
    """The least time between checkpoints; 0 saves after every step."""
    retries: Count = 3
    """Restarts after a lost worker or node. Each finished epoch resets the count."""
    workers: Positive = 1
    """Ray Train workers."""
    sharding: Literal["none", "fsdp"] = "none"
    """`fsdp` splits the weights, gradients, optimiser state and checkpoints between the workers,
    for a model that does not fit one GPU. With `none` each worker holds all of them (DDP)."""
    cpus: Positive | None = None
    """For each worker. Null takes what the nodes that are up can give, and at most 4 with a GPU:
    set it on a cluster that scales from zero."""
    loader_workers: Count | None = None
    """Processes that load each worker's batches: by default 1, 4 with a GPU, 0 for few studies."""
    gpu: bool = False
    """One GPU for each worker."""

    @field_validator("select", mode="before")
    @classmethod
    def _one_metric_needs_no_list(cls, value: object) -> object:
        return (value,) if isinstance(value, str) else value


class DecodingConfig(Config):
    beams: Annotated[int, Field(ge=1, le=32)] = 1
    """1 is greedy search."""
    min_tokens: Count = 1
    """A minimum length makes the decoder invent, and is for benchmarks."""
    max_tokens: Positive = 128
    """The longest text."""
    length_penalty: float = 1.0
    """Beams are ranked by log-probability over length to this power."""
    no_repeat_ngram: Count = 8
    """No run of this many tokens occurs twice; 0 is off, 1 is RepsNet's rule."""
    sample: bool = False
    """Draw tokens at random, by `temperature` and `top_p`."""
    temperature: Rate = 1.0
    """Divides the logits when sampling."""
    top_p: Annotated[float, Field(gt=0, le=1)] = 1.0
    """The probability mass that nucleus sampling keeps."""
    half_weights: bool = True
    """Round the decoder's weights, and on a processor with bf16 the image encoder's products, which
    is [faster](../benchmarks/speed.md)."""
    check: bool = True
    """Revise the decoder's text until it says what was planned."""
    finding_threshold: Fraction | None = None
    """A yes/no field is flagged from this probability on: lower finds more, with more false alarms.
    Null takes the cross-validated thresholds."""
    target_accuracy: Fraction = 0.9
    """Abstain on closed answers until the rest were right this often on validation data. With 0,
    abstain only on findings that are not assessed."""

    @model_validator(mode="after")
    def _limits_agree(self) -> Self:
        if self.min_tokens > self.max_tokens:
            raise ValueError("min_tokens is above max_tokens. Lower the one or raise the other")
        if self.sample and self.beams > 1:
            raise ValueError("sampling draws one text. Set decoding.beams=1 with it")
        return self


class Settings(Config):
    name: str = "custom"
    """Shown in reports. A preset or file gives its own name."""
    data: str | None = None
    """The dataset."""
    output: str | None = None
    """The run's folder."""
    seed: Count = 0
    """Of the initial weights, the order, dropout and augmentation."""
    warm_start: str | None = None
    """A model or run to start from."""
    backbones: str | None = None
    """A folder or bucket with copies of the backbones, used instead of the hub."""
    images: ImagesConfig = ImagesConfig()
    text: TextConfig = TextConfig()
    model: ModelConfig = ModelConfig()
    train: TrainConfig = TrainConfig()
    decoding: DecodingConfig = DecodingConfig()

    @property
    def caches_features(self) -> bool:
        return self.model.vision.frozen and self.train.cache_features

    @model_validator(mode="after")
    def _cached_features_are_not_augmented(self) -> Self:
        if self.caches_features and self.images.augment.enabled:
            raise ValueError(
                "images.augment changes the pixels at every step, but a frozen backbone's "
                "features are computed once and cached. Set train.cache_features=false (slower) "
                "or model.vision.frozen=false, or leave images.augment at 0"
            )
        return self
