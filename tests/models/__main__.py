"""Write a model with made-up weights, and print its path.

python -m tests.models gguf bench-moe --output moe.gguf
python -m tests.models gguf tiny-qwen35
"""

import argparse
from pathlib import Path

from . import DEFAULT_CACHE, checkpoint_path, model_path, scripted_model_path


def main() -> None:
    parser = argparse.ArgumentParser(
        prog="python -m tests.models",
        description=__doc__,
        formatter_class=argparse.RawDescriptionHelpFormatter,
    )
    parser.add_argument("--cache", type=Path, default=DEFAULT_CACHE)
    kinds = parser.add_subparsers(dest="kind", required=True)
    gguf = kinds.add_parser("gguf", help="a preset of presets.py")
    gguf.add_argument("name")
    gguf.add_argument("--output", type=Path, help="write it here, not in the cache")
    scripted = kinds.add_parser("scripted", help="a model that says the given pieces")
    scripted.add_argument("pieces", nargs="+", type=bytes.fromhex, metavar="HEX")
    checkpoint = kinds.add_parser("checkpoint", help="a Hugging Face folder")
    checkpoint.add_argument("architecture")
    args = parser.parse_args()

    if args.kind == "scripted":
        print(scripted_model_path(args.pieces, cache=args.cache))
    elif args.kind == "checkpoint":
        print(checkpoint_path(args.architecture, args.cache))
    elif args.output is None:
        print(model_path(args.name, args.cache))
    else:
        from .presets import find_preset
        from .synthetic import write_model

        print(write_model(find_preset(args.name), args.output))


main()
