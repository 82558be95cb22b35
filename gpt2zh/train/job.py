"""One rank's whole job, and what it says when memory runs out or another rank is lost."""

import re
import time
from collections.abc import Callable
from contextlib import ExitStack

import torch
import torch.distributed as dist

from gpt2zh.errors import UserError
from gpt2zh.train.config import Config
from gpt2zh.train.hardware import tune_for_training
from gpt2zh.train.loop import Trainer
from gpt2zh.train.ranks import Ranks
from gpt2zh.train.setup import set_up
from gpt2zh.train.stop import StopRequest


def train(get_config: Callable[[Ranks], Config]) -> None:
    """`get_config` runs once the ranks have met, so that they can report a mistake in it once."""
    started = time.monotonic()
    tune_for_training()
    try:
        ranks = Ranks()
    except dist.DistError as error:
        raise UserError(
            f"The ranks could not meet ({_first_line(error)}). Check that every node was started with the same "
            "address and a free port; `gpt2zh doctor` tests the network."
        ) from None
    config = None
    try:
        with ExitStack() as closing:
            config = get_config(ranks)
            run = set_up(config, ranks, closing)
            config = run.config
            Trainer(run, ranks, StopRequest(config.train.max_minutes, started), closing).train()
        ranks.leave()
    except (RuntimeError, MemoryError) as error:
        if config and _is_out_of_memory(error):
            raise UserError(
                f"{ranks.name} ran out of memory. Lower train.micro_batch_size (now {config.train.micro_batch_size}), "
                "which keeps the batch the same. If that is not enough, set train.activation_checkpointing=true, "
                "train.zero_stage=3 or train.offload_optimizer=true, or lower model.block_size."
            ) from None
        if isinstance(error, dist.DistError) or "gloo" in str(error):
            raise UserError(
                f"{ranks.name} lost another rank, which died or did not answer within train.timeout_minutes "
                f"({_first_line(error)}). Run the same command to continue from the last checkpoint."
            ) from None
        raise


def _is_out_of_memory(error: BaseException) -> bool:
    # Only the GPU's allocator has an error type of its own.
    said = re.search("can't allocate memory|out of memory|bad_alloc|not enough memory", str(error))
    return isinstance(error, MemoryError | torch.OutOfMemoryError) or said is not None


def _first_line(error: Exception) -> str:
    """Without the source location that gloo puts first, or the advice that it puts last."""
    return re.sub(r"^\[.*?\] ", "", str(error)).partition("\n")[0].partition(". ")[0]
