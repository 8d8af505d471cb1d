"""Random checkpoints in the published layouts, each with an oracle that shares no code with ours.

A maker takes a depth and returns the checkpoint and a function from images to vectors. The facts
here are typed from the authors' descriptions, not read from the catalogue.
"""

import math
import tempfile
from functools import partial

import safetensors.torch
import timm
import torch
import transformers
from timm.layers import SwiGLUPacked
from torch import nn
from torch.nn import functional as F

SWIGLU = {"mlp_layer": SwiGLUPacked, "act_layer": nn.SiLU}


def randomise(network):
    """Large enough that every norm, scale, position and register moves the output."""
    generator = torch.Generator().manual_seed(0)
    noise = torch.randn(2**20 + 7, generator=generator)
    if next(network.parameters()).is_meta:
        network.to_empty(device="cpu")
    buffers = [(n, b) for n, b in network.named_buffers() if "running" in n]
    for name, tensor in [*network.named_parameters(), *buffers]:
        values = noise.roll(int(torch.randint(len(noise), [], generator=generator)))
        values = values.repeat(-(-tensor.numel() // len(noise)))[: tensor.numel()]
        if tensor.ndim == 1:
            values = 0.2 * values if name.endswith(("bias", "mean")) else 1 + 0.1 * values
        elif name.endswith("weight"):
            values = values / math.sqrt(tensor[0].numel())
        tensor.data.copy_(values.view(tensor.shape))
    return network.eval()


def weights(shapes):
    """A random state from each layer's weight shape. All get a bias."""
    layers = nn.ModuleList(
        nn.LayerNorm(shape) if isinstance(shape, int) else nn.Linear(*shape[::-1], device="meta")
        for shape in shapes.values()
    )
    return {
        f"{name}.{part}": tensor.detach()
        for name, layer in zip(shapes, randomise(layers.to_empty(device="cpu")), strict=True)
        for part, tensor in layer.named_parameters()
    }


def linear(state, name, x):
    return F.linear(x, state[f"{name}.weight"], state.get(f"{name}.bias"))


def norm(state, name, x, eps=1e-5):
    return F.layer_norm(x, x.shape[-1:], state[f"{name}.weight"], state[f"{name}.bias"], eps)


def dense_attention(q, k, v, heads, bias=0):
    q, k, v = (part.unflatten(-1, (heads, -1)).transpose(-2, -3) for part in (q, k, v))
    shares = (q @ k.mT / math.sqrt(q.shape[-1]) + bias).softmax(-1)
    return (shares @ v).transpose(-2, -3).flatten(-2)


def prefixed(prefix, state):
    return {prefix + key: value for key, value in state.items()}


def class_and_mean(tokens, first_patch):
    return torch.cat([tokens[:, 0], tokens[:, first_patch:].mean(1)], 1)


def timm_vit(name, first_patch=None, **keywords):
    def make(depth):
        with torch.device("meta"):
            network = timm.create_model(name, num_classes=0, **keywords | depth)
        randomise(network)
        if first_patch:
            return network.state_dict(), lambda x: class_and_mean(network(x), first_patch)
        return network.state_dict(), network

    return make


def resnet(depth, name="resnet50", classes=1000, stage=4):
    network = randomise(timm.create_model(name, num_classes=classes))
    stages = timm.create_model(name, features_only=True, out_indices=(stage,)).eval()
    stages.load_state_dict(network.state_dict(), strict=False)
    return network.state_dict(), lambda x: stages(x)[0].mean((2, 3))


def on_disk(network):
    with tempfile.TemporaryDirectory() as folder:
        network.save_pretrained(folder, max_shard_size="50GB")
        stored = safetensors.torch.load_file(f"{folder}/model.safetensors")
        return {key: tensor.clone() for key, tensor in stored.items()}


def transformer(kind, width, layers, heads, first_patch=None, **config):
    def make(depth):
        settings = getattr(transformers, f"{kind}Config")(
            hidden_size=width,
            num_hidden_layers=depth.get("depth", layers),
            num_attention_heads=heads,
            **config,
        )
        with torch.device("meta"):
            network = getattr(transformers, f"{kind}Model")(settings)
        randomise(network)

        def vectors(x):
            tokens = network(x).last_hidden_state
            return class_and_mean(tokens, first_patch) if first_patch else tokens[:, 0]

        return on_disk(network), vectors

    return make


def plip(depth):
    vision = {"num_hidden_layers": depth.get("depth", 12)}
    text = {"num_hidden_layers": 1, "vocab_size": 10, "bos_token_id": 1, "eos_token_id": 2}
    network = transformers.CLIPModel(
        transformers.CLIPConfig(text_config=text, vision_config=vision)
    )
    state = on_disk(randomise(network))
    state["vision_model.embeddings.position_ids"] = torch.arange(50)[None]
    return state, lambda x: network.get_image_features(x).pooler_output


def ctranspath(depth):
    network = timm.create_model("swin_tiny_patch4_window7_224", num_classes=0)
    first = nn.Conv2d(3, 12, 3, 2, 1, bias=False), nn.BatchNorm2d(12), nn.ReLU()
    second = nn.Conv2d(12, 24, 3, 2, 1, bias=False), nn.BatchNorm2d(24), nn.ReLU()
    network.patch_embed.proj = nn.Sequential(*first, *second, nn.Conv2d(24, 96, 1))
    state = randomise(network).state_dict()
    for stage in range(3):
        old, new = f"layers.{stage}.downsample", f"layers.{stage + 1}.downsample"
        state = {key.replace(new, old): value for key, value in state.items()}
    state["layers.0.blocks.1.attn_mask"] = torch.zeros(64, 49, 49)
    state["layers.0.blocks.0.attn.relative_position_index"] = torch.zeros(49, 49).long()
    return {"model": state}, network


class Pooler(nn.Module):
    def __init__(self, width, token_width, queries=1):
        super().__init__()
        self.query = nn.Parameter(torch.zeros(queries, width))
        self.attn = nn.MultiheadAttention(
            width, 8, kdim=token_width, vdim=token_width, batch_first=True
        )
        self.ln_q, self.ln_k = nn.LayerNorm(width), nn.LayerNorm(token_width)

    def forward(self, tokens):
        query, tokens = self.ln_q(self.query).expand(len(tokens), -1, -1), self.ln_k(tokens)
        return self.attn(query, tokens, tokens)[0][:, 0]


def conch(depth):
    trunk = timm.create_model("vit_base_patch16_224", img_size=448, num_classes=0, **depth)
    parts = {"attn_pool_contrast": Pooler(512, 768), "ln_contrast": nn.LayerNorm(512)}
    parts |= {"attn_pool_caption": Pooler(768, 768, 256), "ln_caption": nn.LayerNorm(768)}
    visual = randomise(nn.ModuleDict(parts | {"trunk": trunk}))
    state = prefixed("visual.", visual.state_dict() | {"proj_contrast": torch.eye(512)})
    state |= {"logit_scale": torch.ones([]), "text.cls_emb": torch.ones(768)}
    return state, lambda x: visual.ln_contrast(visual.attn_pool_contrast(trunk.forward_features(x)))


def conch_15(depth):
    trunk = timm.create_model("vit_large_patch16_224", init_values=1e-6, num_classes=0, **depth)
    shapes = {"ln_q": 768, "ln_k": 1024, "to_q": (768, 768), "to_kv": (1536, 1024)}
    pool = weights(shapes | {"to_out": (768, 768)}) | {"query": torch.randn(1, 768)}
    pool = {key: value for key, value in pool.items() if not (key[:2] == "to" and "bias" in key)}
    state = prefixed("trunk.", randomise(trunk).state_dict()) | weights({"ln_contrast": 768})

    def vectors(x):
        grid = trunk.pos_embed[0, 1:].T.reshape(1, 1024, 14, 14)
        grid = F.interpolate(grid, scale_factor=28.1 / 14, mode="bicubic")
        patches = (trunk.patch_embed.proj(x) + grid).flatten(2).mT
        first = (trunk.cls_token + trunk.pos_embed[:, :1]).expand(len(x), -1, -1)
        tokens = norm(pool, "ln_k", trunk.norm(trunk.blocks(torch.cat([first, patches], 1))))
        query = linear(pool, "to_q", norm(pool, "ln_q", pool["query"]))[None]
        mixed = dense_attention(query, *linear(pool, "to_kv", tokens).chunk(2, -1), heads=8)
        return norm(state, "ln_contrast", linear(pool, "to_out", mixed[:, 0]))

    return state | prefixed("attn_pool_contrast.", pool), vectors


def torchscale_layers(depth, width, expert=""):
    """The layers that MUSK and LongNet share, and a function that applies them."""
    shapes = {f"self_attn.{p}_proj{expert}": (width, width) for p in ("q", "k", "v", "out")}
    for name in ("self_attn_layer_norm", "self_attn.inner_attn_ln", "final_layer_norm"):
        shapes[name + expert] = width
    mlp = {"fc1": (4 * width, width), "ffn_layernorm": 4 * width, "fc2": (width, 4 * width)}
    shapes |= prefixed(f"ffn{expert}.", mlp)
    every = {f"encoder.layers.{i}.{k}": v for i in range(depth) for k, v in shapes.items()}
    state = weights(every | {f"encoder.layer_norm{expert}": width})

    def apply(x, attend):
        for at in (f"encoder.layers.{i}." for i in range(depth)):
            h = norm(state, f"{at}self_attn_layer_norm{expert}", x)
            h = attend(*(linear(state, f"{at}self_attn.{p}_proj{expert}", h) for p in "qkv"))
            h = norm(state, f"{at}self_attn.inner_attn_ln{expert}", h)
            x = x + linear(state, f"{at}self_attn.out_proj{expert}", h)
            h = norm(state, f"{at}final_layer_norm{expert}", x)
            h = F.gelu(linear(state, f"{at}ffn{expert}.fc1", h))
            h = norm(state, f"{at}ffn{expert}.ffn_layernorm", h)
            x = x + linear(state, f"{at}ffn{expert}.fc2", h)
        return norm(state, f"encoder.layer_norm{expert}", x)

    return state, apply


def musk(depth):
    state, apply = torchscale_layers(depth.get("depth", 24), 1024, ".A")
    patches = randomise(nn.Conv2d(3, 1024, 16, 16))
    first, positions = torch.randn(1, 1, 1024), torch.randn(579, 1024)
    state = state | prefixed("vision_embed.proj.", patches.state_dict())
    state |= {"vision_embed.cls_token": first, "encoder.embed_positions.A.weight": positions}
    others = ("vision_embed.mask_token", "text_embed.weight", "encoder.layers.0.ffn.B.fc1.bias")
    state = prefixed("beit3.", state | {name: torch.ones(2) for name in others})
    heads = ("logit_scale", "vision_head.weight", "language_head.weight")

    def token(x):
        tokens = torch.cat([first.expand(len(x), -1, -1), patches(x).flatten(2).mT], 1)
        return apply(tokens + positions[2:579], partial(dense_attention, heads=16))[:, 0]

    def vectors(x):
        large = F.interpolate(x, size=768, mode="bicubic")
        quarters = [large[..., i : i + 384, j : j + 384] for i in (0, 384) for j in (0, 384)]
        return torch.cat([token(x), sum(map(token, quarters)) / 4], 1)

    return state | {name: torch.ones(2) for name in heads}, vectors


def titan():
    """The oracle takes features and grid cells, and builds the whole bias."""
    block = {"norm1": 768, "attn.qkv": (2304, 768), "attn.proj": (768, 768), "norm2": 768}
    block |= {"mlp.fc1": (3072, 768), "mlp.fc2": (768, 3072)}
    shapes = {f"blocks.modules_list.{i}.{k}": v for i in range(6) for k, v in block.items()}
    state = weights(shapes | {"patch_embed.0": (768, 768), "norm": 768})
    pools = {"attn_pool_contrastive": Pooler(768, 768), "attn_pool": Pooler(768, 768, 128)}
    pools = randomise(nn.ModuleDict(pools))
    state |= pools.state_dict() | {"cls_token": torch.randn(1, 1, 768), "proj": torch.eye(768)}
    slopes = 2 ** -torch.tensor([1, 2, 3, 4, 5, 6, 7, 8, 0.5, 1.5, 2.5, 3.5])

    def vector(features, cells):
        x = torch.cat([state["cls_token"][0], F.gelu(linear(state, "patch_embed.0", features))])
        bias = -slopes[:, None, None] * F.pad((cells[:, None] - cells).norm(dim=2), (1, 0, 1, 0))
        for at in (f"blocks.modules_list.{i}." for i in range(6)):
            qkv = linear(state, at + "attn.qkv", norm(state, at + "norm1", x, 1e-6)).chunk(3, -1)
            x = x + linear(state, at + "attn.proj", dense_attention(*qkv, 12, bias))
            h = F.gelu(linear(state, at + "mlp.fc1", norm(state, at + "norm2", x, 1e-6)))
            x = x + linear(state, at + "mlp.fc2", h)
        return pools.attn_pool_contrastive(norm(state, "norm", x, 1e-6)[None])[0]

    return prefixed("vision_encoder.", state) | {"text_encoder.proj": torch.ones(2)}, vector


def dense_dilated_attention(q, k, v, branches):
    """One softmax over all keys, each counted once for every branch that pairs it with the query.

    The zeros that fill short runs are one more key, whose logit and value are 0.
    """
    length, place = len(q), torch.arange(len(q))
    counts = torch.zeros(16, length, length + 1)
    for segment, step in branches:
        run = min(segment, length)
        for head in range(16):
            kept = place % run % step == head // (16 // step)
            pairs = (place[:, None] // run == place // run) & kept[:, None] & kept
            counts[head, :, :length] += pairs
            counts[head, :, length] += kept * (math.ceil(run / step) - pairs.sum(1))
    return dense_attention(q, F.pad(k, (0, 0, 0, 1)), F.pad(v, (0, 0, 0, 1)), 16, counts.log())


def longnet():
    state, apply = torchscale_layers(12, 768)
    state = state | weights({"patch_embed.proj": (768, 1536), "norm": 768})
    state["cls_token"] = torch.randn(1, 1, 768)
    published = ((1024, 1), (5792, 2), (32768, 4), (185363, 8), (1048576, 16))

    def vector(features, cells, branches=published):
        x, y = cells.double().T[:, :, None] * 10_000 ** (-torch.arange(192).double() / 192)
        positions = torch.cat([y.sin(), y.cos(), x.sin(), x.cos()], 1).float()
        tokens = linear(state, "patch_embed.proj", features) + positions
        attend = partial(dense_dilated_attention, branches=branches)
        tokens = apply(torch.cat([state["cls_token"][0], tokens]), attend)
        return norm(state, "norm", tokens[1:].mean(0), 1e-6)

    return {"model": state}, vector


def save(path, state):
    path.parent.mkdir(parents=True, exist_ok=True)
    (safetensors.torch.save_file if path.suffix == ".safetensors" else torch.save)(state, path)
    return path
