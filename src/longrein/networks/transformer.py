"""A small causal transformer."""

import math

import torch
from torch import Tensor, nn
from torch.nn import functional


class CausalTransformer(nn.Module):
    """Pre-norm blocks in which a token attends to itself and to the real tokens before it.

    A padding token still attends to itself, so no row of attention is empty and nothing becomes NaN.
    """

    def __init__(self, width: int, layers: int, heads: int) -> None:
        super().__init__()
        self.blocks = nn.ModuleList(_Block(width, heads) for _ in range(layers))
        self.norm = nn.LayerNorm(width)

    def forward(self, tokens: Tensor, mask: Tensor, dropout: float = 0.0) -> Tensor:
        """Transform `[B, L, width]` tokens. The `[B, L]` mask is false for padding."""
        order = torch.arange(mask.shape[1], device=mask.device)
        allowed = ((order < order[:, None]) & mask[:, None, None, :]) | (order == order[:, None])  # [B, 1, L, L]
        tokens = functional.dropout(tokens, dropout, dropout > 0)
        for block in self.blocks:
            tokens = block(tokens, allowed, dropout)
        return self.norm(tokens)


class _QueryKeyValue(nn.Linear):
    """The projection to queries, keys and values, which does not train the keys' bias.

    The softmax cancels that bias. Its gradient would be rounding error alone, which Adam scales up to full steps.
    """

    has_a_frozen_bias = True

    def forward(self, x: Tensor) -> Tensor:
        query, key, value = self.bias.chunk(3)
        return functional.linear(x, self.weight, torch.cat([query, key.detach(), value]))


class _Block(nn.Module):
    def __init__(self, width: int, heads: int) -> None:
        super().__init__()
        self._heads = heads
        self.attention_in = nn.Sequential(nn.LayerNorm(width), _QueryKeyValue(width, 3 * width))
        self.attention_out = nn.Linear(width, width)
        self.mlp = nn.Sequential(
            nn.LayerNorm(width), nn.Linear(width, 4 * width), nn.ReLU(), nn.Linear(4 * width, width)
        )

    def forward(self, x: Tensor, allowed: Tensor, dropout: float) -> Tensor:
        query, key, value = self.attention_in(x).unflatten(-1, (3, self._heads, -1)).permute(2, 0, 3, 1, 4)
        attended = functional.scaled_dot_product_attention(query, key, value, allowed).transpose(1, 2).flatten(2)
        x = x + functional.dropout(self.attention_out(attended), dropout, dropout > 0)
        return x + functional.dropout(self.mlp(x), dropout, dropout > 0)


def sinusoids(time: Tensor, width: int) -> Tensor:
    """`[..., width]` features of a step number, which unlike an embedding table have no upper limit."""
    index = torch.arange(width, device=time.device)
    return torch.sin(time.unsqueeze(-1) * 1e-4 ** (index // 2 * 2 / width) + index % 2 * (math.pi / 2))
