"""The most memory that each worker's process takes, beside what the plan gives it.

python -m tests.bench.memory deepseek4 --workers 2

The model is as many of the real one's layers as make about 15 GB, with zeros for weights, or else
the file that is named. Memory is taken only as it is first used, so different prompts are sent
until the longest step, every snapshot and the whole cache have been.
"""

import argparse
import random
import time
from dataclasses import replace

from tests.e2e.disruption import Fleet, scratch_shoal
from tests.models import real_models
from tests.models.synthetic import write_hollow_model

CONTEXT, STEP, SNAPSHOTS = 2048, 512, 8
FIRST_LAYERS = {
    "qwen4exp": replace(real_models.QWEN38_FLASH_NEXT, layers=8),
    "glm5-next": replace(real_models.GLM53_FLASH, layers=6, mtp=False),
    "gpt-oss": replace(real_models.GPT_OSS_120B, layers=8),
    "deepseek4": replace(real_models.DEEPSEEK_V4_FLASH, layers=4),
}


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("model", help=f"{', '.join(FIRST_LAYERS)} or a GGUF file")
    parser.add_argument("--workers", type=int, default=1)
    args = parser.parse_args()
    threads = ("--device", "cpu", "-t", max(1, 2 // args.workers))
    with scratch_shoal() as shoal:
        model = args.model
        if model in FIRST_LAYERS:
            model = write_hollow_model(FIRST_LAYERS[model], shoal.folder / "hollow.gguf")
        flags = ("-m", model, "-c", CONTEXT, "-ub", STEP, "-np", 1, "--split", "layers")
        server = Fleet(shoal, args.workers, *flags, worker_flags=lambda _: threads).server
        draws = random.Random(1)
        for length in [CONTEXT - 8, *[64] * SNAPSHOTS]:
            prompt = [draws.randrange(900) for _ in range(length)]
            response = server.post("/v1/completions", {"prompt": prompt, "max_tokens": 4})
            assert response.status == 200, response.text
        time.sleep(2)  # workers report their use once a second
        for worker in server.cluster()["workers"]:
            peak, planned = worker["peak_resident_bytes"], worker["planned_bytes"]["total"]
            print(f"{peak / 1e6:.0f} MB of {planned / 1e6:.0f} planned: {peak / planned - 1:+.1%}")


if __name__ == "__main__":
    main()
