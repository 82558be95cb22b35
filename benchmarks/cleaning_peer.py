"""datatrove's four MinHash steps with their defaults, on two workers. Run by benchmarks/cleaning.py.

python benchmarks/cleaning_peer.py CORPUS OUT
"""

import sys

from datatrove.executor import LocalPipelineExecutor
from datatrove.pipeline.dedup import minhash
from datatrove.pipeline.readers import JsonlReader
from datatrove.pipeline.writers import JsonlWriter

WORKERS = 2


def main(corpus: str, out: str) -> None:
    config = minhash.MinhashConfig()
    # "cmn" segments words with jieba. Under "zh", a whole clause would count as one word.
    signatures = minhash.MinhashDedupSignature(f"{out}/signatures", config=config, language="cmn")
    writer = JsonlWriter(f"{out}/kept", compression=None)
    steps = [
        ([JsonlReader(corpus), signatures], WORKERS),
        ([minhash.MinhashDedupBuckets(f"{out}/signatures", f"{out}/buckets", config=config)], config.num_buckets),
        ([minhash.MinhashDedupCluster(f"{out}/buckets", f"{out}/remove", config=config)], 1),
        ([JsonlReader(corpus), minhash.MinhashDedupFilter(f"{out}/remove"), writer], WORKERS),
    ]
    for number, (pipeline, tasks) in enumerate(steps):
        # Forked, so that the peer does not pay for its imports again in every step.
        LocalPipelineExecutor(
            pipeline, tasks, min(tasks, WORKERS), logging_dir=f"{out}/logs{number}", start_method="fork"
        ).run()


if __name__ == "__main__":
    main(*sys.argv[1:])
