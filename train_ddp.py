"""What python, torchrun and deepspeed launch: train_ddp.py [--config C] [KEY=VALUE...]"""

from gpt2zh.cli import main

if __name__ == "__main__":
    main("train")
