"""The models. Each is scaled to a rough number of bytes; cards are sized later, from measured runs.

Tags: `forward` marks every line that makes activations, `block` those that make a block's result, and `output` the
one that makes the model's.
"""

import math
from collections.abc import Callable
from dataclasses import dataclass, field
from random import Random

CROSS_ENTROPY = "F.cross_entropy(outputs.flatten(0, -2), targets.flatten())"
TOKENS = """
    tokens = torch.randint(VOCABULARY, (size, length + 1), device=device)  #: batch
    return tokens[:, :-1].contiguous(), tokens[:, 1:].contiguous()  #: batch
"""


@dataclass
class Scale:
    weights: float
    activations: float


@dataclass
class Family:
    title: str
    constants: dict[str, int]
    classes: str
    load_batch: str
    """The body of `load_batch(size)`, which also takes `length` where the constants have a LENGTH."""
    weight_bytes: int
    construct: str = "Net()"
    call: str = "{model}({inputs})"
    loss: str = CROSS_ENTROPY
    blocks: str = "$model.blocks"
    imports: list[str] = field(default_factory=list)
    setup: str = ""
    before_forward: str = ""
    generate: str = ""


def _width(weight_bytes: float, squares: float) -> int:
    """The width at which that many square float32 matrices come to these bytes."""
    return max(128, round(math.sqrt(weight_bytes / 4 / squares) / 64) * 64)


def _batch(scale: Scale, floats_per_sample: float) -> int:
    size = max(4, int(scale.activations / 4 / floats_per_sample))
    step = 1 << max(0, size.bit_length() - 4)
    return size // step * step


def mlp(rng: Random, scale: Scale) -> Family:
    depth = rng.randint(3, 8)
    width = _width(scale.weights, depth + 1)
    layers, kept = rng.choice([("nn.ReLU()", 1), ("nn.GELU()", 2), ("nn.LayerNorm(WIDTH), nn.SiLU()", 3)])
    classes = f"""
        class Net(nn.Module):
            def __init__(self):
                super().__init__()
                self.stem = nn.Linear(16, WIDTH)  #: weights
                self.blocks = nn.ModuleList(self.make_block() for _ in range(DEPTH))
                self.head = nn.Linear(WIDTH, WIDTH)  #: weights

            def make_block(self):
                return nn.Sequential(nn.Linear(WIDTH, WIDTH), {layers})  #: weights

            def forward(self, x):
                x = self.stem(x)  #: forward
                for block in self.blocks:
                    x = {rng.choice(["", "x + "])}block(x)  #: forward block
                return self.head(x)  #: forward output
    """
    load = """
        features, labels = torch.empty(size, 16), torch.empty(size, dtype=torch.long)
        return features.to(device), labels.to(device)  #: batch
    """
    constants = {"WIDTH": width, "DEPTH": depth, "BATCH_SIZE": _batch(scale, width * (depth * kept + 5))}
    return Family("a classifier of table rows", constants, classes, load, 4 * width**2 * (depth + 1))


def _images(rng: Random, scale: Scale, maps: int) -> dict[str, int]:
    """Without cuDNN a convolution loops over the samples, so memory is scaled by resolution and not by batch."""
    batch, channels = rng.choice([8, 12, 16]), rng.choice([32, 48, 64])
    side = max(32, round(math.sqrt(scale.activations / 4 / batch / channels / maps) / 16) * 16)
    return {"CHANNELS": channels, "SIDE": side, "BATCH_SIZE": batch}


def cnn(rng: Random, scale: Scale) -> Family:
    depth = rng.randint(3, 5)
    classes = """
        class Residual(nn.Module):
            def __init__(self):
                super().__init__()
                self.conv = nn.Conv2d(CHANNELS, CHANNELS, 3, padding=1, bias=False)  #: weights
                self.norm = nn.BatchNorm2d(CHANNELS)  #: weights

            def forward(self, x):
                return F.relu(x + self.norm(self.conv(x)))  #: forward block


        class Net(nn.Module):
            def __init__(self):
                super().__init__()
                self.stem = nn.Conv2d(3, CHANNELS, 3, padding=1)  #: weights
                self.blocks = nn.ModuleList(Residual() for _ in range(DEPTH))
                self.head = nn.Linear(CHANNELS, 100)  #: weights

            def forward(self, images):
                x = self.stem(images)  #: forward
                for block in self.blocks:
                    x = block(x)  #: forward
                return self.head(x.mean((2, 3)))  #: forward output
    """
    load = """
        images = torch.empty(size, 3, SIDE, SIDE).to(device)  #: batch
        return images, torch.randint(100, (size,), device=device)
    """
    return Family("an image classifier", {**_images(rng, scale, 2 * depth + 4), "DEPTH": depth}, classes, load, 2**20)


def unet(rng: Random, scale: Scale) -> Family:
    classes = """
        def stage(before, after):
            return nn.Sequential(nn.Conv2d(before, after, 3, padding=1), nn.GroupNorm(8, after), nn.SiLU())  #: weights


        class Net(nn.Module):
            def __init__(self):
                super().__init__()
                self.blocks = nn.ModuleList([stage(3, CHANNELS), stage(CHANNELS, CHANNELS)])
                self.middle = stage(CHANNELS, CHANNELS)
                self.ups = nn.ModuleList(stage(2 * CHANNELS, CHANNELS) for _ in range(2))
                self.head = nn.Conv2d(CHANNELS, 24, 1)  #: weights

            def forward(self, x):
                skips = []
                for block in self.blocks:
                    skips.append(block(x))  #: forward block
                    x = F.avg_pool2d(skips[-1], 2)  #: forward
                x = self.middle(x)  #: forward
                for block in self.ups:
                    x = torch.cat([F.interpolate(x, scale_factor=2), skips.pop()], dim=1)  #: forward
                    x = block(x)  #: forward
                return self.head(x)  #: forward output
    """
    load = """
        images = torch.rand(size, 3, SIDE, SIDE, device=device)  #: batch
        return images, torch.randint(24, (size, SIDE, SIDE), device=device)  #: batch
    """
    loss = "F.cross_entropy(outputs, targets)"
    return Family("a segmentation U-Net", _images(rng, scale, 13), classes, load, 2**21, loss=loss)


def _text(rng: Random, scale: Scale, depth: int, floats_per_width: int, length: int) -> tuple[dict[str, int], int]:
    ratio = rng.choice([3, 4, 6])
    squares = 12 * depth + 2 * ratio
    width = _width(scale.weights, squares)
    batch = _batch(scale, length * width * (floats_per_width * depth + 3 * ratio))
    constants = {"WIDTH": width, "DEPTH": depth, "VOCABULARY": ratio * width + 7, "LENGTH": length, "BATCH_SIZE": batch}
    return constants, 4 * width**2 * squares


PLAIN_ATTENTION = "(q @ k.transpose(-1, -2) / 8).softmax(-1) @ v"
FUSED_ATTENTION = "F.scaled_dot_product_attention(q, k, v)"


def transformer(rng: Random, scale: Scale) -> Family:
    classes = f"""
        class Block(nn.Module):
            def __init__(self):
                super().__init__()
                self.norm = nn.LayerNorm(WIDTH)  #: weights
                self.qkv = nn.Linear(WIDTH, 3 * WIDTH)  #: weights
                self.up = nn.Linear(WIDTH, 4 * WIDTH)  #: weights
                self.down = nn.Linear(4 * WIDTH, WIDTH)  #: weights
                self.past = None

            def forward(self, x):
                q, k, v = self.qkv(self.norm(x)).unflatten(-1, (3, -1, 64)).permute(2, 0, 3, 1, 4)  #: forward cache
                if self.past is not None:
                    if self.past:
                        k, v = torch.cat([self.past[0], k], 2), torch.cat([self.past[1], v], 2)  #: forward cache
                    self.past[:] = k, v
                mixed = {PLAIN_ATTENTION}  #: forward attention
                x = x + mixed.transpose(1, 2).flatten(2)  #: forward
                return x + self.down(F.gelu(self.up(x)))  #: forward block


        class Net(nn.Module):
            def __init__(self):
                super().__init__()
                self.embed = nn.Embedding(VOCABULARY, WIDTH)  #: weights
                self.blocks = nn.ModuleList(Block() for _ in range(DEPTH))
                self.head = nn.Linear(WIDTH, VOCABULARY)  #: weights

            def forward(self, tokens):
                x = self.embed(tokens)  #: forward
                for block in self.blocks:
                    x = block(x)  #: forward
                return self.head(x)  #: forward output
    """
    generate = """
        def generate(model, tokens):
            cache = [[] for _ in model.blocks]
            for block, past in zip(model.blocks, cache):
                block.past = past
            for _ in range(4):
                logits = model(tokens)[:, -1].clone()  #: forward
                tokens = logits.argmax(-1, keepdim=True)
            return logits, cache
    """
    constants, weight_bytes = _text(rng, scale, rng.randint(2, 4), 24, rng.choice([256, 384, 512]))
    return Family("a small GPT", constants, classes, TOKENS, weight_bytes, generate=generate)


def encoder(rng: Random, scale: Scale) -> Family:
    classes = """
        class Net(nn.Module):
            def __init__(self):
                super().__init__()
                self.embed = nn.Embedding(VOCABULARY, WIDTH)  #: weights
                self.blocks = nn.ModuleList(self.make_block() for _ in range(DEPTH))
                self.head = nn.Linear(WIDTH, VOCABULARY)  #: weights

            def make_block(self):
                return nn.TransformerEncoderLayer(WIDTH, WIDTH // 64, 4 * WIDTH, batch_first=True)  #: weights

            def forward(self, tokens):
                x = self.embed(tokens)  #: forward
                for block in self.blocks:
                    x = block(x)  #: forward block
                return self.head(x)  #: forward output
    """
    constants, weight_bytes = _text(rng, scale, rng.randint(2, 4), 19, rng.choice([64, 128]))
    return Family("a Transformer tagger", constants, classes, TOKENS, weight_bytes)


def language_model(rng: Random, scale: Scale) -> Family:
    classes = """
        CONFIG = LlamaConfig(
            vocab_size=VOCABULARY,
            hidden_size=WIDTH,
            intermediate_size=3 * WIDTH,
            num_hidden_layers=DEPTH,
            num_attention_heads=WIDTH // 64,
            use_cache=False,
        )
    """
    generate = """
        def generate(model, tokens):
            cache = None
            for _ in range(3):
                result = model(tokens, past_key_values=cache, use_cache=True, logits_to_keep=1)  #: forward cache
                logits, cache = result.logits[:, -1], result.past_key_values
                tokens = logits.argmax(-1, keepdim=True)
            return logits, cache
    """
    constants, weight_bytes = _text(rng, scale, rng.randint(2, 3), 24, rng.choice([256, 512, 1024]))
    return Family(
        "a small Llama",
        constants,
        classes,
        TOKENS,
        weight_bytes,
        construct="LlamaForCausalLM(CONFIG)",
        call="{model}({inputs}).logits",
        blocks="$model.model.layers",
        imports=["from transformers import LlamaConfig, LlamaForCausalLM"],
        generate=generate,
    )


def recurrent(rng: Random, scale: Scale) -> Family:
    kind, detached = rng.choice(
        [("LSTM", "tuple(part.detach() for part in state)"), ("GRU", "state.detach()"), ("RNN", "state.detach()")]
    )
    width, length = _width(scale.weights, 12), rng.choice([6, 8, 10])
    classes = f"""
        class Net(nn.Module):
            def __init__(self):
                super().__init__()
                self.embed = nn.Embedding(VOCABULARY, WIDTH)  #: weights
                self.rnn = nn.{kind}(WIDTH, WIDTH, batch_first=True)  #: weights
                self.head = nn.Linear(WIDTH, VOCABULARY)  #: weights
                self.state = None

            def forward(self, tokens):
                hidden, state = self.rnn(self.embed(tokens), self.state)  #: forward
                self.state = {detached}  #: carry
                return self.head(hidden)  #: forward output
    """
    constants = {"WIDTH": width, "VOCABULARY": 2 * width, "LENGTH": length}
    constants["BATCH_SIZE"] = _batch(scale, 16 * length * width)
    return Family(f"a stateful {kind} language model", constants, classes, TOKENS, 48 * width**2)


def embedding(rng: Random, scale: Scale) -> Family:
    width = rng.choice([128, 256, 512])
    items = max(10_000, int(round(scale.weights / 4 / width / 4, -3)))
    classes = """
        class Net(nn.Module):
            def __init__(self):
                super().__init__()
                self.tables = nn.ModuleList(nn.Embedding(ITEMS, WIDTH) for _ in range(4))  #: weights
                self.blocks = nn.ModuleList(self.make_block() for _ in range(3))
                self.head = nn.Linear(4 * WIDTH, 1000)  #: weights

            def make_block(self):
                return nn.Sequential(nn.Linear(4 * WIDTH, 4 * WIDTH), nn.ReLU(), nn.Dropout(0.1))  #: weights

            def forward(self, ids):
                x = torch.cat([table(ids[:, field]) for field, table in enumerate(self.tables)], dim=1)  #: forward
                for block in self.blocks:
                    x = block(x)  #: forward block
                return self.head(x)  #: forward output
    """
    load = """
        ids = torch.randint(ITEMS, (size, 4), device=device)  #: batch
        return ids, torch.randint(1000, (size,), device=device)  #: batch
    """
    constants = {"WIDTH": width, "ITEMS": items, "BATCH_SIZE": _batch(scale, 34 * width + 3000)}
    return Family("a recommender", constants, classes, load, 16 * items * width + 192 * width**2)


def gan(rng: Random, scale: Scale) -> Family:
    family = mlp(rng, scale)
    family.title = "a GAN"
    family.load_batch = """
        noise = torch.randn(size, 16, device=device)  #: batch
        return noise, torch.randn(size, WIDTH, device=device)  #: batch
    """
    family.setup = """
        with device:
            $critic = nn.Sequential(nn.Linear(WIDTH, 512), nn.LeakyReLU(0.2), nn.Linear(512, 1))
        $critic_optimizer = torch.optim.RMSprop($critic.parameters(), lr=5e-5)
    """
    family.before_forward = """
        $critic_optimizer.zero_grad()
        critic_loss = $critic($model(inputs).detach()).mean() - $critic(targets).mean()
        critic_loss.backward()
        $critic_optimizer.step()
    """
    family.loss = "-$critic(outputs).mean()"
    return family


FAMILIES: dict[str, Callable[[Random, Scale], Family]] = {
    make.__name__: make for make in (mlp, cnn, unet, transformer, encoder, language_model, recurrent, embedding, gan)
}
