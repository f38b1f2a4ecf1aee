"""The `serve` section of the config."""

from dataclasses import dataclass, field

from harness.errors import UserError, at_least, positive, require

SMALLEST_GATE = 100
"""Below this, a few tasks that flip by chance would be a drop of 5 points."""


@dataclass(kw_only=True)
class IdleConfig:
    enabled: bool = False
    idle_seconds: float = 30.0
    poll_seconds: float = 2.0
    min_prompts: int = 3
    max_uses: int = 3

    def __post_init__(self) -> None:
        at_least(0, self, "serve.ttrl", "idle_seconds")
        positive(self, "serve.ttrl", "poll_seconds", "min_prompts", "max_uses")


@dataclass(kw_only=True)
class GateConfig:
    always: bool = False
    """The gate is on whenever TTRL is. This turns it on without."""
    every: int = 8
    """Updates between checks."""
    max_drop: float = 0.05
    max_rollbacks: int = 3
    """This many in a row switch TTRL off."""
    tasks: int = 200
    """How many of the built-in logic tasks."""
    path: str | None = None
    """A task file to use instead, with the columns `prompt` and `answer`."""
    verifier: str = "auto"
    max_new_tokens: int | None = None
    """null is 48 for the built-in tasks, and `sampling.max_new_tokens` for a file."""

    def __post_init__(self) -> None:
        at_least(1, self, "serve.gate", "every", "max_rollbacks", "max_new_tokens")
        require(0 <= self.max_drop < 1, "serve.gate.max_drop", "a fraction from 0 to below 1", self.max_drop)
        require(SMALLEST_GATE <= self.tasks <= 1000, "serve.gate.tasks", f"from {SMALLEST_GATE} to 1000", self.tasks)


@dataclass(kw_only=True)
class ServeConfig:
    host: str = "127.0.0.1"
    port: int = 8000
    api_key_env: str = "HARNESS_API_KEY"
    """The name of the variable that holds the key. With one set, every request must carry it."""
    max_batch: int = 64
    """Replies that are generated at once."""
    max_requests: int = 256
    """Open requests, the waiting ones included."""
    max_queue: int = 64
    """Specs that wait to be trained on."""
    max_body_bytes: int = 2**20
    ttrl: IdleConfig = field(default_factory=IdleConfig)
    gate: GateConfig = field(default_factory=GateConfig)

    def __post_init__(self) -> None:
        at_least(1, self, "serve", "max_batch", "max_requests", "max_queue", "max_body_bytes")
        require(0 <= self.port < 2**16, "serve.port", "from 0 to 65535", self.port)
        if not (self.api_key_env.isidentifier() and self.api_key_env.isupper()):
            raise UserError("serve.api_key_env must be the upper-case name of an environment variable, not a key")

    @property
    def gated(self) -> bool:
        return self.ttrl.enabled or self.gate.always
