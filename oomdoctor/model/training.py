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


class TrainingState(Record):
    grad_enabled: bool | None = None
    """In the failing thread."""
    autocast: bool | None = None
    models: list[ModelState] = []
    optimizers: list[OptimizerState] = []
    operands: list[Operand] = []
    """Innermost frame first."""
