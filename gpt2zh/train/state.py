"""How far a run has come. With the weights and the optimizer's state, this is all that a resume needs.

Checkpoints store these fields by name, so a new one needs a default that suits the runs before it.
"""

from dataclasses import dataclass, field
from typing import Any


@dataclass
class RunState:
    step: int = 0
    samples: int = 0
    """How many samples have been trained on."""
    position: int = 0
    """The next sample's number: `samples` and the skipped ones."""
    skipped_ranges: list[list[int]] = field(default_factory=list)
    """Sample numbers, each [start, stop), that a roll-back ruled out."""
    skipped_steps: int = 0
    """Steps whose gradient overflowed in fp16."""
    recent_losses: list[float] = field(default_factory=list)
    """Those of the last good steps, against which the guard measures a spike."""
    bad_steps: list[int] = field(default_factory=list)
    """The current streak of steps with a spiking loss or an overflow."""
    previous_position: int = 0
    """Where the last good step's batch began."""
    best_step: int | None = None
    best_val_loss: float | None = None
    engine: dict[str, Any] = field(default_factory=dict)
    """The count of updates, and the state of the fp16 loss scale."""

    def next_batch(self, size: int) -> range:
        """The next `size` sample numbers in a row that no roll-back has ruled out."""
        start = self.position
        for skip_start, skip_stop in sorted(self.skipped_ranges):
            if skip_start < start + size and start < skip_stop:
                start = skip_stop
        return range(start, start + size)

    def advance(self, batch: range) -> None:
        self.step += 1
        self.samples += len(batch)
        self.position = batch.stop
