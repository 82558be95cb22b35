"""Next-token logits through a KV cache."""

import torch
from torch import Tensor
from torch.nn.utils.rnn import pad_sequence

from gpt2zh.model.attention import without_cudnn_attention
from gpt2zh.model.cache import KVCache
from gpt2zh.model.gpt import GPT

_TOKENS_PER_PASS = 4096


class CachedDecoder:
    """A `NextLogits` for one batch. A row whose window has only grown by a token is not read again."""

    def __init__(self, model: GPT, rows: int, most_tokens: int) -> None:
        self._model, self._device = model, model.tokens.weight.device
        self._cache = KVCache(model.config, rows, min(most_tokens, model.config.block_size), model.tokens.weight)
        # Each row's ids in the cache. A row's place in this dict is its slot there, which moves up as others end.
        self._cached: dict[int, list[int]] = {row: [] for row in range(rows)}

    @torch.no_grad()
    @without_cudnn_attention()
    def __call__(self, windows: dict[int, list[int]]) -> Tensor:
        if len(windows) < len(self._cached):
            self._cache.keep([slot for slot, row in enumerate(self._cached) if row in windows])
        # A new prompt, or a window that has moved, is read up to its last token. Then all rows take that one together.
        unread = {
            slot: ids[:-1]
            for slot, (row, ids) in enumerate(windows.items())
            if len(ids) > 1 and ids[:-1] != self._cached[row]
        }
        self._fill(unread)
        self._cached = windows
        positions = [len(ids) - 1 for ids in windows.values()]
        last_B1 = torch.tensor([ids[-1:] for ids in windows.values()], device=self._device)
        positions_B1 = torch.tensor(positions, device=self._device)[:, None]
        return self._model.head(self._model.hidden(last_B1, positions_B1, self._cache.stepping(positions)))[:, 0]

    def _fill(self, unread: dict[int, list[int]]) -> None:
        slots = sorted(unread, key=lambda slot: -len(unread[slot]))
        while slots:
            count = max(_TOKENS_PER_PASS // len(unread[slots[0]]), 1)
            together, slots = slots[:count], slots[count:]
            # What the padding leaves in the cache lies after a row's end, and is overwritten before it is seen.
            ids_BT = pad_sequence([torch.tensor(unread[slot]) for slot in together], batch_first=True)
            self._model.hidden(ids_BT.to(self._device), cache=self._cache.filling(together))
