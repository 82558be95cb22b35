"""Learning rates: where they peak, and how they move through a run."""

import math

from gpt2zh.train.config import OptimConfig

# The rates below were tuned at this width and this many tokens a step.
_TUNED_WIDTH, _TUNED_TOKENS = 256, 4096
# A trained model would forget what it knows at the rates that it was trained with.
_FINE_TUNING_SHARE = 0.2


def fill_rates(optim: OptimConfig, width: int, batch_tokens: int, steps: int, *, fine_tuning: bool = False) -> None:
    """Derive each setting that was left open. The other rates follow `lr`, so it is one dial for all."""
    narrowness = math.sqrt(_TUNED_WIDTH / width)
    share = _FINE_TUNING_SHARE if fine_tuning else 1
    if optim.name == "muon":
        # An orthogonal update has the same effect at any width, and a larger batch bears a little more.
        lr = optim.lr if optim.lr is not None else share * 0.02 * (batch_tokens / _TUNED_TOKENS) ** 0.1
        derived = {"embedding_lr": 5 * lr, "head_lr": 0.4 * lr * narrowness, "norm_lr": lr, "weight_decay": 0.0}
    else:
        lr = optim.lr if optim.lr is not None else share * 1e-3 * narrowness
        derived = {"embedding_lr": lr, "head_lr": lr, "norm_lr": lr, "weight_decay": 0.1}
    cosine = optim.schedule == "cosine"
    derived |= {"lr": lr, "final_lr_share": 0.1 if cosine else 0.0}
    for name, value in derived.items():
        if getattr(optim, name) is None:
            setattr(optim, name, value)
    if optim.warmup_steps is None:
        optim.warmup_steps = min(steps // (20 if cosine else 100), 2000)


def lr_share(optim: OptimConfig, step: int, steps: int) -> float:
    """The share of the peak rates at which `step`, counted from 1, is taken."""
    assert optim.warmup_steps is not None and optim.final_lr_share is not None
    warmup, floor = optim.warmup_steps, optim.final_lr_share
    if step <= warmup:
        return step / warmup
    if optim.schedule == "cosine":
        height = (1 + math.cos(math.pi * (step - warmup) / (steps - warmup))) / 2
    else:
        # It reaches the floor just after the last step, so that no step is wasted at a rate of zero.
        height = min((steps - step + 1) / max(optim.decay_share * steps, 1), 1)
    return floor + (1 - floor) * height
