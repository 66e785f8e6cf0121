"""The module behind ds.transformer."""

import torch
from torch import Tensor, nn

_EMBEDDING_SPREAD = 0.1  # At torch's default of 1, the blocks take hundreds of steps to be heard beside the embeddings.


class Decoder(nn.Module):
    """Each position sees only those before it. Without `every_position`, only the last one's outputs are given."""

    def __init__(
        self,
        vocabulary: int,
        context: int,
        outputs: int,
        *,
        every_position: bool,
        width: int,
        layers: int,
        heads: int,
        dropout: float,
    ) -> None:
        super().__init__()
        self.every_position = every_position
        self.tokens, self.positions = nn.Embedding(vocabulary, width), nn.Embedding(context, width)
        for embedding in (self.tokens, self.positions):
            nn.init.normal_(embedding.weight, std=_EMBEDDING_SPREAD)
        self.blocks = nn.ModuleList(
            nn.TransformerEncoderLayer(width, heads, 4 * width, dropout, "gelu", batch_first=True, norm_first=True)
            for _ in range(layers)
        )
        self.norm, self.head = nn.LayerNorm(width), nn.Linear(width, outputs)

    def forward(self, tokens: Tensor) -> Tensor:
        length = tokens.shape[1]
        x = self.tokens(tokens) + self.positions.weight[:length]
        later = torch.ones(length, length, dtype=torch.bool, device=tokens.device).triu(1)
        for block in self.blocks:
            x = block(x, later, is_causal=True)
        return self.head(self.norm(x if self.every_position else x[:, -1]))
