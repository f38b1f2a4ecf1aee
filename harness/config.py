"""The typed Hydra schema. Every section checks its values on construction."""

import math
from dataclasses import dataclass, field
from typing import Any

from omegaconf import MISSING

from harness.errors import at_least, positive, require
from harness.records import Grade
from harness.serve.settings import ServeConfig


def _one_of(key: str, value: str, *options: str) -> None:
    require(value in options, key, f"one of {', '.join(options)}", value)


@dataclass(kw_only=True)
class ArmConfig:
    name: str = "${hydra:runtime.choices.arm}"
    weights: dict[str, float] = field(default_factory=dict)
    """Requested weight by objective."""
    routes: dict[str, list[str]] = field(default_factory=dict)
    """The objectives that each grade opens."""
    tokenizer: bool = True
    """False withholds the tokenizer from routing, as the original's faulty runner did."""
    declared_drops: list[str] = field(default_factory=list)
    """Requested objectives that are known never to fire. Any other such objective is refused."""
    own_settings: list[str] = field(default_factory=list)
    """Keys outside `arm` that belong to the arm, such as a tuned `train.lr`. Reports list them apart from its name."""
    stop_on_collapse: bool = False
    """Stop once one answer wins `train.collapse_share` of the votes on the last `train.collapse_window` prompts."""

    def __post_init__(self) -> None:
        for objective, weight in self.weights.items():
            require(0 <= weight < math.inf, f"arm.weights.{objective}", "a number of at least 0", weight)
        for grade, objectives in self.routes.items():
            _one_of("a key of arm.routes", grade, *Grade)
            require(len(set(objectives)) == len(objectives), f"arm.routes.{grade}", "free of repeats", objectives)
            for objective in objectives:
                _one_of(f"an item of arm.routes.{grade}", objective, *self.weights)
        for objective in self.declared_drops:
            _one_of("an item of arm.declared_drops", objective, *self.weights)


@dataclass(kw_only=True)
class ModelConfig:
    name: str = MISSING
    """A hub name or a folder."""
    revision: str | None = None
    dtype: str = "auto"
    """`auto` is bfloat16 where the hardware is fast at it, else float32."""
    device: str = "auto"
    """`auto` is CUDA, else MPS, else the CPU."""
    thinking: bool = False
    """Passed to chat templates as `enable_thinking`."""

    def __post_init__(self) -> None:
        _one_of("model.dtype", self.dtype, "auto", "bfloat16", "float32")
        _one_of("model.device", self.device, "auto", "cpu", "cuda", "mps")


@dataclass(kw_only=True)
class LoraConfig:
    rank: int = 16
    alpha: float = 16.0

    def __post_init__(self) -> None:
        positive(self, "lora", "rank", "alpha")


@dataclass(kw_only=True)
class SamplingConfig:
    k: int = 4
    """Rollouts per prompt."""
    temperature: float = 0.8
    """0 is greedy."""
    top_p: float = 0.95
    max_new_tokens: int = 512

    def __post_init__(self) -> None:
        at_least(1, self, "sampling", "k", "max_new_tokens")
        at_least(0, self, "sampling", "temperature")
        require(0 < self.top_p <= 1, "sampling.top_p", "above 0 and at most 1", self.top_p)


@dataclass(kw_only=True)
class TrainConfig:
    steps: int = 200
    prompts_per_step: int = 4
    lr: float = 2e-4
    weight_decay: float = 0.0
    max_grad_norm: float = 1.0
    max_sequence_tokens: int = 4096
    """Longer entries are dropped as `too_long`. The model's context lowers it."""
    halt: bool = False
    """Stop once the correct rate over the last `halt_window` steps reaches `halt_rate`."""
    halt_window: int = 20
    halt_rate: float = 0.95
    judge_patience: int = 3
    """The run fails after this many steps in a row at which the judge gave nothing but errors."""
    collapse_window: int = 24
    collapse_share: float = 0.75
    gradient_shares_every: int = 30
    """Steps between measurements of each objective's share of the gradient. 0 is never."""
    checkpoint_every: int | None = None
    """In steps. null is as often as 1% of the time allows."""

    def __post_init__(self) -> None:
        at_least(1, self, "train", "steps", "prompts_per_step", "max_sequence_tokens", "halt_window", "judge_patience")
        at_least(1, self, "train", "collapse_window", "checkpoint_every")
        require(0 < self.collapse_share <= 1, "train.collapse_share", "above 0 and at most 1", self.collapse_share)
        at_least(0, self, "train", "weight_decay", "gradient_shares_every")
        positive(self, "train", "lr", "max_grad_norm")
        require(0 < self.halt_rate <= 1, "train.halt_rate", "above 0 and at most 1", self.halt_rate)


@dataclass(kw_only=True)
class EvalConfig:
    limit: int | None = 500
    """Most tasks scored per split. null is all of them, and 0 skips evaluation."""
    every: int = 25
    """Steps between points of the validation curve. 0 keeps only its two ends."""
    validation_limit: int = 100
    """Most tasks per point of that curve."""
    heldout_limit: int | None = None
    """0 leaves the held-out split unseen, for a search."""
    split: str = "heldout"
    """The split that `harness eval` scores, or `all`."""
    samples: int = 1
    """Replies per task in `harness eval`. One is greedy; more follow `sampling`, for pass@k."""

    def __post_init__(self) -> None:
        at_least(0, self, "eval", "limit", "every", "validation_limit", "heldout_limit")
        _one_of("eval.split", self.split, "train", "validation", "heldout", "all")
        at_least(1, self, "eval", "samples")


@dataclass(kw_only=True)
class EngineConfig:
    """These change speed and memory, and results only by rounding. Sizes left at null fit the device."""

    fused: bool = True
    """False runs Llama and Qwen models through transformers, like any other."""
    pack_size: int | None = None
    decode_rows: int | None = None
    micro_batch_tokens: int | None = None

    def __post_init__(self) -> None:
        at_least(1, self, "engine", "pack_size", "decode_rows", "micro_batch_tokens")


@dataclass(kw_only=True)
class WandbConfig:
    """Keys left at null follow W&B's environment variables and settings."""

    project: str | None = None
    entity: str | None = None
    mode: str | None = None
    served_text: bool = False
    """Lets `harness serve` send its users' prompts and replies too."""

    def __post_init__(self) -> None:
        if self.mode is not None:
            _one_of("wandb.mode", self.mode, "online", "offline", "disabled")


@dataclass(kw_only=True)
class Config:
    out: str = "runs/${now:%Y-%m-%d_%H-%M-%S}"
    seed: int = 0
    """Decides the prompt order, the adapter's initial values and the sampling."""
    adapter: str | None = None
    """For `harness eval` and `harness serve`: a run folder, or its adapter folder."""
    samples: str | None = None
    """For `harness grade`: the file of replies."""
    arm: ArmConfig = field(default_factory=ArmConfig)
    model: ModelConfig = field(default_factory=ModelConfig)
    lora: LoraConfig = field(default_factory=LoraConfig)
    sampling: SamplingConfig = field(default_factory=SamplingConfig)
    train: TrainConfig = field(default_factory=TrainConfig)
    eval: EvalConfig = field(default_factory=EvalConfig)
    engine: EngineConfig = field(default_factory=EngineConfig)
    wandb: WandbConfig = field(default_factory=WandbConfig)
    serve: ServeConfig | None = None
    # Each of these names its class in `_target_`, whose fields type the rest.
    task: Any = MISSING
    judge: Any = MISSING
    losses: Any = MISSING

    def __post_init__(self) -> None:
        require(0 <= self.seed < 2**63, "seed", "at least 0 and below 2^63", self.seed)
        require(bool(self.out), "out", "a folder", self.out)
        require(isinstance(self.losses, dict), "losses", "a mapping of objectives", self.losses)
        for objective in self.arm.weights:
            _one_of(f"the objective in arm.weights.{objective}", objective, *self.losses)
