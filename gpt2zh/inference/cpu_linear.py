"""Linear layers that run on oneDNN, with their weights laid out for it once.

In fp32 torch's own linear layer calls MKL, which lays the weights out anew at each call and takes two to four times
as long on AMD processors. These two operators are what torch.compile calls for a model with frozen weights.
"""

import torch
from torch import Tensor, nn

from gpt2zh.model.gpt import GPT

# The batch that oneDNN chooses the layout for. Any other works with it.
_USUAL_ROWS = 16


class _LaidOutLinear(nn.Module):
    def __init__(self, weight: Tensor, bias: Tensor | None) -> None:
        super().__init__()
        self._weight = torch.ops.mkldnn._reorder_linear_weight(weight.detach(), _USUAL_ROWS)
        self._bias = None if bias is None else bias.detach()
        self._linear = torch.ops.mkldnn._linear_pointwise.default

    def forward(self, x: Tensor) -> Tensor:
        return self._linear(x, self._weight, self._bias, "none", [], "")


def lay_out_for_cpu(model: GPT) -> None:
    """After this the model only gives logits: it cannot be trained or saved."""
    if not torch.backends.mkldnn.is_available():
        return
    if model.tokens.weight.dtype == torch.bfloat16 and not torch.ops.mkldnn._is_mkldnn_bf16_supported():
        return
    model.set_submodule("head", _LaidOutLinear(model.head.weight[: model.head.vocab_size], None))
    for name in [name for name, layer in model.named_modules() if isinstance(layer, nn.Linear)]:
        layer = model.get_submodule(name)
        assert isinstance(layer, nn.Linear)
        model.set_submodule(name, _LaidOutLinear(layer.weight, layer.bias))
