"""Text to tokenize, made afresh from a seed and from Python's own source."""

import random
import sysconfig
import unicodedata
from pathlib import Path

SCRIPTS = {
    "Latin": (0x00C0, 0x024F),
    "Vietnamese": (0x1E00, 0x1EFF),
    "combining marks": (0x0300, 0x036F),
    "Greek": (0x0370, 0x03FF),
    "Cyrillic": (0x0400, 0x045F),
    "Armenian": (0x0530, 0x058F),
    "Hebrew": (0x0590, 0x05FF),
    "Arabic": (0x0600, 0x06FF),
    "Devanagari": (0x0900, 0x097F),
    "Bengali": (0x0980, 0x09FF),
    "Tamil": (0x0B80, 0x0BFF),
    "Thai": (0x0E00, 0x0E7F),
    "Tibetan": (0x0F00, 0x0FFF),
    "Georgian": (0x10A0, 0x10FF),
    "Ethiopic": (0x1200, 0x137F),
    "punctuation and fractions": (0x2000, 0x218F),
    "kana": (0x3000, 0x30FF),
    "Han": (0x4E00, 0x9FFF),
    "Hangul": (0xAC00, 0xD7A3),
    "full width": (0xFF00, 0xFFEF),
    "mathematical": (0x1D400, 0x1D7FF),
}
EMOJI = [
    *map(chr, range(0x1F600, 0x1F650)),
    "👩\u200d👩\u200d👧",
    "👍🏽",
    "🇫🇷",
    "❤\ufe0f",
    "1\ufe0f\u20e3",
]
SPACES = [
    *" \t\n\r\v\f\x1c\x1f\x85\xa0\u1680\u180e\u2003\u200b\u2028\u2029\u202f\u3000\ufeff",
    "\r\n",
]
CONTRACTIONS = [
    "'s",
    "'T",
    "'re",
    "'VE",
    "'m",
    "'Ll",
    "'d",
    "'\u017f",
    "’s",
    "''s",
    "'",
]
SPECIALS = [
    "<|im_start|>",
    "<|im_end|>",
    "<|endoftext|>",
    "<think>",
    "</think>",
    "<|im_",
    "<<",
]


def _letters(first, last):
    # Only characters as old as Unicode 3.2, so that every library classes them alike.
    return [
        c for c in map(chr, range(first, last + 1)) if unicodedata.ucd_3_2_0.category(c) != "Cn"
    ]


def _prose(rng):
    """Paragraphs of made-up words in one script each, some common and some rare."""
    lexicons = []
    for bounds in SCRIPTS.values():
        letters = _letters(*bounds)
        lexicons.append(["".join(rng.choices(letters, k=rng.randint(1, 8))) for _ in range(600)])
    weights = [1 / rank for rank in range(1, 601)]
    gaps = [" "] * 8 + ["", ", ", ". ", "\n", "-"]
    while True:
        words = rng.choices(rng.choice(lexicons), weights, k=200)
        yield "".join(word + rng.choice(gaps) for word in words)


def _jumble(rng):
    """Whatever the patterns tell apart, in every order."""
    kinds = [
        *(EMOJI, SPACES, SPACES, CONTRACTIONS, SPECIALS),
        [" ", "  ", "    ", "\n", "\n\n", " \n "],
        ["a", "The", "it", "I", "naïve", "x\u0301", "中文", "_"],
        ["1", "23", "456", "7890123", "٣", "½", "²", "Ⅷ"],
        [*'.,!?()[]{}<>|/\\"#$%&*+-=@^`~', "...", "->"],
        [*map(chr, range(32)), "\x7f", "\ufffd", "\U000f0000"],
    ]
    while True:
        yield "".join(rng.choice(rng.choice(kinds)) for _ in range(rng.randint(1, 200)))


def _code(rng):
    paths = sorted(Path(sysconfig.get_path("stdlib")).glob("*.py"))
    while True:
        yield rng.choice(paths).read_text(encoding="utf-8")[:20_000]


def documents(size, seed):
    """NFC texts of at least `size` bytes in all: a third each of prose, jumble and code."""
    rng = random.Random(seed)
    texts = []
    for source in (_prose(rng), _jumble(rng), _code(rng)):
        left = size / 3
        while left > 0:
            texts.append(unicodedata.normalize("NFC", next(source)))
            left -= len(texts[-1].encode())
    return texts
