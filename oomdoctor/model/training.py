"""The state of the models, optimizers and switches in the process, as the handler found it."""

from oomdoctor.model.record import Record


class ModelState(Record):
    """An outermost `nn.Module` with parameters on a GPU."""

    path: str
    """The variable that holds it."""
    type: str
    training: bool
    parameter_bytes: int
    trainable_bytes: int
    dtype: str | None = None
    """Of most of its parameter bytes, such as `float32`."""
    checkpointing: bool = False
    """A gradient checkpointing flag is set, or a checkpoint wrapper is present."""
    checkpointing_idle: bool = False
    """The flag is set on modules that are in eval mode, where it does nothing."""
    running: bool = False
    """The failing stack is inside this model."""
    wrapper: str | None = None
    """`ddp`, `fsdp`, `dataparallel` or `deepspeed`."""
    gradient_as_bucket_view: bool | None = None
    attention: str | None = None
    """Transformers' attention implementation, such as `eager` or `sdpa`."""
    use_cache: bool | None = None
    """Transformers' switch for the KV cache."""


class OptimizerState(Record):
    path: str
    type: str
    parameter_bytes: int
    state_bytes: int
    foreach: bool | None = None
    fused: bool | None = None
    momentum: bool = False


class Operand(Record):
    """A tensor in a frame of the failing stack, or one saved by the failing autograd node."""

    name: str
    function: str
    in_user_code: bool
    shape: list[int]
    dtype: str
    item_size: int
    on_line: bool = False
    """The line that its frame is running names it, or the failing node saved it."""
    address: int | None = None
    """Of its storage; None if it is not on a GPU."""


class TrainingState(Record):
    grad_enabled: bool | None = None
    """In the failing thread."""
    autocast: bool | None = None
    backward_node: str | None = None
    """The autograd node that was running, such as `CdistBackward0`."""
    models: list[ModelState] = []
    optimizers: list[OptimizerState] = []
    operands: list[Operand] = []
    """Innermost frame first."""
