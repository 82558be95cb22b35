"""Causal attention. Letters after a tensor's name give its shape: B batch, T time, H heads, K head size."""

from collections.abc import Callable

import torch
import torch.nn.functional as F
from torch import Tensor

# Queries, keys and values to the attention's output, in place of `causal_attention`.
Attend = Callable[[Tensor, Tensor, Tensor], Tensor]
# Beyond this context, keeping the T × T weights for the backward pass costs too much memory.
PLAIN_UP_TO = 512


def causal_attention(q_BTHK: Tensor, k_BTHK: Tensor, v_BTHK: Tensor, dropout: float) -> Tensor:
    q_BHTK, k_BHTK, v_BHTK = (x.transpose(1, 2) for x in (q_BTHK, k_BTHK, v_BTHK))
    # In bf16 on a CPU, torch's fused kernel takes three times as long as two matrix products.
    if q_BHTK.is_cpu and q_BHTK.dtype == torch.bfloat16 and q_BHTK.shape[2] <= PLAIN_UP_TO:
        return plain_attention(q_BHTK, k_BHTK, v_BHTK, dropout).transpose(1, 2)
    grouped = k_BHTK.shape[1] != q_BHTK.shape[1]
    y_BHTK = F.scaled_dot_product_attention(
        q_BHTK, k_BHTK, v_BHTK, dropout_p=dropout, is_causal=True, enable_gqa=grouped
    )
    return y_BHTK.transpose(1, 2)


def plain_attention(q_BHTK: Tensor, k_BHTK: Tensor, v_BHTK: Tensor, dropout: float) -> Tensor:
    _, heads, length, head_size = q_BHTK.shape
    if (group := heads // k_BHTK.shape[1]) > 1:
        k_BHTK, v_BHTK = (x.repeat_interleave(group, dim=1) for x in (k_BHTK, v_BHTK))
    scores_BHTT = (q_BHTK * head_size**-0.5) @ k_BHTK.contiguous().mT
    positions_T = torch.arange(length)
    weights_BHTT = scores_BHTT.masked_fill(positions_T > positions_T[:, None], -torch.inf).softmax(dim=-1)
    return (F.dropout(weights_BHTT, dropout) if dropout else weights_BHTT) @ v_BHTK
