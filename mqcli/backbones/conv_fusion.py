"""Rewriting a 3-D convolutional network for faster inference with equivalent outputs."""

from itertools import pairwise

import torch
from torch import Tensor, nn
from torch.nn import functional as F


class Conv3dAsConv2d(nn.Module):
    """Runs a purely spatial or purely temporal `conv` as a 2-D one, which has faster kernels.

    Inputs and outputs are channels-last, so that folding an axis into another copies nothing.
    """

    def __init__(self, conv: nn.Conv3d) -> None:
        super().__init__()
        self.is_spatial = conv.kernel_size[0] == 1 and conv.stride[0] == 1
        axes = slice(1, 3) if self.is_spatial else slice(0, 2)
        self.stride, self.padding = conv.stride[axes], conv.padding[axes]
        weight = conv.weight.detach().squeeze(2 if self.is_spatial else 4)
        self.weight = nn.Buffer(weight.contiguous(memory_format=torch.channels_last))
        self.bias = conv.bias

    def forward(self, x: Tensor) -> Tensor:
        """Convolve `x`: (clips, channels, frames, height, width)."""
        # Spatial: (clips * frames, channels, height, width).
        # Temporal: (clips, channels, frames, height * width).
        x_2d = x.transpose(1, 2).flatten(0, 1) if self.is_spatial else x.flatten(3)
        x_2d = x_2d.contiguous(memory_format=torch.channels_last)
        y = F.conv2d(x_2d, self.weight, self.bias, self.stride, self.padding)
        if self.is_spatial:
            return y.permute(0, 2, 3, 1).unflatten(0, (len(x), -1)).permute(0, 4, 1, 2, 3)
        return y.permute(0, 2, 3, 1).unflatten(2, x.shape[3:]).permute(0, 4, 1, 2, 3)


def fuse_conv_batch_norm(network: nn.Module) -> None:
    """Fold each batch norm of `network` into the convolution declared before it, in place.

    `network` must be in eval mode. Convolutions become `Conv3dAsConv2d` where their kernel allows,
    and ReLUs become in-place.
    """
    for module in list(network.modules()):
        children = list(module.named_children())
        for (conv_name, conv), (norm_name, norm) in pairwise(children):
            if isinstance(conv, nn.Conv3d) and isinstance(norm, nn.BatchNorm3d):
                fused = nn.utils.fuse_conv_bn_eval(conv, norm)
                is_2d = conv.kernel_size[0] == 1 or conv.kernel_size[1:] == (1, 1)
                setattr(module, conv_name, Conv3dAsConv2d(fused) if is_2d else fused)
                setattr(module, norm_name, nn.Identity())
        if isinstance(module, nn.ReLU):
            module.inplace = True
