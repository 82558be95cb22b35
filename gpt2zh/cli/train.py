from typing import Annotated

from typer import Argument, Option


def train(
    overrides: Annotated[
        list[str] | None,
        Argument(metavar="[KEY=VALUE...]", help="Settings over the config's, such as optim.lr=3e-4 (docs/config.md)."),
    ] = None,
    config: Annotated[
        str | None, Option(help="A YAML file, or a preset such as fast-tiny, fast-small or gpt2-small.")
    ] = None,
    # The deepspeed launcher passes this; LOCAL_RANK in the environment says the same.
    local_rank: Annotated[int, Option("--local_rank", "--local-rank", hidden=True)] = 0,
) -> None:
    """Train, or continue the run in out_dir. With no arguments, train the demo preset on the bundled sample.

    Example: torchrun --nproc_per_node=8 train_ddp.py --config gpt2-small data.path=data out_dir=runs/small
    """
    from gpt2zh.workflows.train import train_rank

    train_rank(config, overrides or [])
