"""Times loading, tokenizing and chat prompts on one thread.

python -m tests.coordinator.text.benchmark FILE.gguf
"""

import sys

from .driver import drive
from .tokenizer.corpus import documents

MEGABYTE = 1_000_000


def main(model):
    texts = documents(10 * MEGABYTE, seed=4)
    code = [text for text in texts if "import " in text]
    lines = [line for text in code for line in text.split("\n\n")]

    def chat(count):
        turns = (lines * 10)[:count]
        return [{"role": ("user", "assistant")[i % 2], "content": t} for i, t in enumerate(turns)]

    cases = {
        "Python source": "".join(code),
        "made-up words in 21 scripts": "".join(texts)[:MEGABYTE],
        "one letter": "a" * MEGABYTE,
        "newlines": "\n" * MEGABYTE,
        "spaces": " " * MEGABYTE,
        "chat of 4,001 messages": chat(4001),
        "chat of 40,001 messages": chat(40001),
    }
    for name, job in cases.items():
        text = job if isinstance(job, str) else "".join(turn["content"] for turn in job)
        size = len(text.encode()) / MEGABYTE
        runs = drive("time", model, jobs=[job] * 3)
        best, load = (min(run[key] for run in runs) for key in ("seconds", "load_seconds"))
        print(
            f"{name:28} {size:5.1f} MB {best * 1e3:6.0f} ms {size / best:5.0f} MB/s   load {load * 1e3:.0f} ms"
        )


if __name__ == "__main__":
    main(sys.argv[1])
