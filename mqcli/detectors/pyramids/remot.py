"""ReMoT's feature pyramid: an encoder with block attention, and a decoder with cross-attention."""

from torch import Tensor, nn
from torch.nn import functional as F

from mqcli.detectors.attention import DotProductAttention, PostNormAttention
from mqcli.detectors.config import Activation, AttentionConfig, MlpConfig, ModelSpec
from mqcli.detectors.layers import (
    ACTIVATIONS,
    InputEmbedding,
    MaskedConv,
    MaskedConvTranspose,
    PositionalEncoding,
    PostNormMlp,
    apply_max_pool,
)
from mqcli.detectors.pyramids.base import AttentionLayer, BasePyramid, ConvDecoder, Level


class EncoderLevel(nn.Module):
    """Self-attention within non-overlapping blocks of `block_steps` steps, then an MLP."""

    def __init__(self, attention: AttentionConfig, mlp: MlpConfig, block_steps: int) -> None:
        super().__init__()
        self.block_steps = block_steps
        self.attention = PostNormAttention(attention)
        self.mlp = PostNormMlp(mlp, attention.dropout)

    def forward(self, x: Tensor, mask: Tensor) -> Tensor:
        batch_size, step_count, dim = x.shape
        block_steps = min(self.block_steps, step_count)
        padding = -step_count % block_steps
        blocks = F.pad(x, (0, 0, 0, padding)).reshape(-1, block_steps, dim)
        block_mask = F.pad(mask, (0, padding)).reshape(-1, block_steps)
        # A block of only padding is unmasked, because a fully masked query can give NaN.
        block_mask = block_mask | ~block_mask[:, :1]
        output = self.attention(blocks, blocks, block_mask)
        return self.mlp(output.reshape(batch_size, -1, dim)[:, :step_count])


class ConvDownsample(MaskedConv):
    """Halves the step count with a strided convolution and an activation."""

    def __init__(self, dim: int, activation: Activation) -> None:
        super().__init__(dim, dim, stride=2)
        self.activation = ACTIVATIONS[activation]

    def forward(self, x: Tensor, mask: Tensor) -> Tensor:  # type: ignore[override]
        return self.activation(super().forward(x, mask))


class MaxPoolDownsample(nn.Module):
    """Halves the step count with max pooling."""

    def forward(self, x: Tensor, mask: Tensor) -> Tensor:
        return apply_max_pool(x, mask, kernel_size=2)


class DecoderLevel(nn.Module):
    """Upsamples the coarser level, which then attends to the encoder's level of the same length.

    If `is_bidirectional`, the encoder's level attends to it too, and the outputs are summed.
    """

    def __init__(
        self, attention: AttentionConfig, mlp: MlpConfig, *, is_bidirectional: bool
    ) -> None:
        super().__init__()
        self.up = MaskedConvTranspose(attention.dim)
        self.activation = ACTIVATIONS[mlp.activation]
        # Each is named after the source of its queries.
        self.encoder_cross_attention = PostNormAttention(attention) if is_bidirectional else None
        self.decoder_cross_attention = PostNormAttention(attention)
        self.mlp = PostNormMlp(mlp, attention.dropout)

    def forward(self, encoded: Level, coarser: Level) -> Level:
        features, mask, _ = encoded
        upsampled = self.activation(self.up(coarser.features, coarser.mask))[:, : features.shape[1]]
        encoder_output = 0
        if self.encoder_cross_attention:
            encoder_output = self.encoder_cross_attention(features, upsampled, mask)
        decoder_output = self.decoder_cross_attention(upsampled, features, mask)
        return Level(self.mlp(encoder_output + decoder_output), mask)


class RemotPyramid(BasePyramid):
    """ReMoT's encoder, with the decoder that `spec.decoder` selects, or none."""

    setting_names = (
        "levels",
        "mlp_width",
        "heads",
        "block_steps",
        "embedding",
        "positions",
        "downsampling",
        "decoder",
        "activation",
        "dropout",
        "mlp_dropout",
    )

    def __init__(self, spec: ModelSpec) -> None:
        super().__init__()
        dim, attention, mlp = spec.width, spec.attention_config, spec.mlp_config
        self.embedding = InputEmbedding(spec.pyramid_input_dim, dim, spec.embedding)
        self.activation = ACTIVATIONS[spec.activation]
        self.positions = PositionalEncoding(spec.positions, spec.clip_steps, dim)
        self.encoder = nn.ModuleList(
            EncoderLevel(attention, mlp, spec.block_steps) for _ in range(spec.levels)
        )
        use_pooling = spec.downsampling == "max-pool"
        self.down = nn.ModuleList(
            MaxPoolDownsample() if use_pooling else ConvDownsample(dim, spec.activation)
            for _ in range(spec.levels - 1)
        )
        use_attention = spec.decoder in ("attention", "one-way")
        self.top_attention = PostNormAttention(attention) if use_attention else None
        self.decoder = nn.ModuleList(
            DecoderLevel(attention, mlp, is_bidirectional=spec.decoder == "attention")
            for _ in range(spec.levels - 1 if use_attention else 0)
        )
        use_conv = spec.decoder == "convolution"
        self.conv_decoder = ConvDecoder(dim, spec.levels, spec.activation) if use_conv else None

    def forward(self, x: Tensor, mask: Tensor) -> list[Level]:
        x = self.positions(self.activation(self.embedding(x, mask)))
        encoded = []
        for level, encoder in enumerate(self.encoder):
            if level:
                x, mask = self.down[level - 1](x, mask), mask[:, ::2]
            x = encoder(x, mask)
            encoded.append(Level(x, mask))
        if not self.top_attention:
            return self.conv_decoder(encoded) if self.conv_decoder else encoded
        decoded = [Level(self.top_attention(x, x, mask), mask)]
        for decoder, skip in zip(self.decoder, encoded[-2::-1], strict=True):
            decoded.append(decoder(skip, decoded[-1]))
        return decoded[::-1]

    def list_attention_layers(self) -> list[AttentionLayer]:
        top_level = len(self.encoder) - 1
        stages = [("encoder", level, stage) for level, stage in enumerate(self.encoder)]
        if self.top_attention:
            stages.append(("top", top_level, self.top_attention))
        stages += [
            ("decoder", top_level - depth, stage) for depth, stage in enumerate(self.decoder, 1)
        ]
        return [
            AttentionLayer(name, level, module)
            for name, level, stage in stages
            for module in stage.modules()
            if isinstance(module, DotProductAttention)
        ]
