"""Causal attention."""

import torch.nn.functional as F
from torch import Tensor


def causal_attention(q_BTHK: Tensor, k_BTHK: Tensor, v_BTHK: Tensor, dropout: float) -> Tensor:
    q_BHTK, k_BHTK, v_BHTK = (x.transpose(1, 2) for x in (q_BTHK, k_BTHK, v_BTHK))
    grouped = k_BHTK.shape[1] != q_BHTK.shape[1]
    y_BHTK = F.scaled_dot_product_attention(
        q_BHTK, k_BHTK, v_BHTK, dropout_p=dropout, is_causal=True, enable_gqa=grouped
    )
    return y_BHTK.transpose(1, 2)
