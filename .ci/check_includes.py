"""Checks that the named C++ files include the standard headers that they use. Run from the root.

Standard headers include one another, and each release of a library includes less. So a file that
compiles here may not compile on a newer system. A header counts only if the file names it, or one
of our own headers that the file includes does.
"""

import re
import sys
from collections.abc import Iterator
from functools import cache
from pathlib import Path

# Where the standard puts the names of std:: that we use. Each word is a regular expression.
STANDARD_NAMES = {
    "algorithm": r"""(ranges::)?(adjacent_find|(all|any|none)_of|binary_search|clamp|equal(_range)?
        |(copy|count|fill|find|remove|replace)(_if|_if_not|_n)?|for_each|generate|is_sorted|mismatch
        |find_first_of|lexicographical_compare
        |(lower|upper)_bound|(min|max|minmax)(_element)?|next_permutation|nth_element|rotate
        |(stable_)?partition(_point)?|reverse(_copy)?|search|shuffle|(stable_)?sort|transform|unique)
        |ranges::move""",
    "array": "array|to_array",
    "atomic": r"atomic(_ref)?|memory_order_\w+",
    "bit": "bit_(cast|ceil|floor|width)|count[lr]_(one|zero)|endian|has_single_bit|popcount",
    "bitset": "bitset",
    "cctype": "isalnum|isalpha|isx?digit|ispunct|isspace|tolower|toupper",
    "charconv": "chars_format|from_chars|to_chars",
    "chrono": "chrono|chrono_literals",
    "cmath": """ceil|copysign|cos|exp|floor|fmod|is(finite|inf|nan|normal)|ldexp|lerp|l{0,2}round|log|log1p
        |erfc|lrint|nextafter|pow|sin|sqrt|tanh""",
    "compare": "is_(eq|gt|gteq|lt|lteq)|partial_ordering",
    "concepts": "floating_point|integral|same_as",
    "condition_variable": "condition_variable(_any)?",
    "cstddef": "byte|nullptr_t",
    "cstdio": "f?printf|fputs|fwrite|rename|snprintf",
    "csignal": "signal",
    "cstdlib": "abort|atoi|free|getenv|malloc|strto(l|ull)",
    "cstring": "memcmp|memcpy|memset|strerror|strlen",
    "ctime": "strftime|time|time_t|tm",
    "deque": "deque",
    "exception": "(current_|rethrow_)?exception|exception_ptr",
    "filesystem": "filesystem",
    "fstream": "[io]?fstream",
    "functional": """bind_front|cref|function|(greater|less)(_equal)?|hash|identity|invoke|minus
        |multiplies|plus""",
    "future": "async|(shared_)?future|future_status|launch|promise",
    "iomanip": "put_time|setfill|setprecision|setw",
    "iostream": "cerr|cin|cout",
    "iterator": "back_inserter|distance|istream(buf)?_iterator|next|prev|ranges::(empty|next|size)",
    "latch": "latch",
    "limits": "numeric_limits",
    "list": "list",
    "locale": "ctype|ctype_base|locale|use_facet",
    "map": "(multi)?map",
    "memory": """align|allocator_arg|dynamic_pointer_cast|enable_shared_from_this
        |make_(shared|unique)|(shared|unique|weak)_ptr""",
    "mutex": "call_once|defer_lock|lock_guard|(timed_)?mutex|once_flag|(scoped|unique)_lock",
    "new": "align_val_t|bad_alloc|nothrow_t",
    "numbers": "numbers",
    "numeric": "accumulate|gcd|inner_product|iota|lcm|midpoint|partial_sum|(transform_)?reduce",
    "optional": "make_optional|nullopt|optional",
    "random": r"mt19937(_64)?|random_device|seed_seq|\w+_distribution",
    "ranges": r"views::\w+",
    "ratio": "micro|milli",
    "regex": "regex(_error|_match|_replace|_search)?|smatch",
    "semaphore": "counting_semaphore",
    "set": "(multi)?set",
    "source_location": "source_location",
    "span": "as_(writable_)?bytes|span",
    "sstream": "[io]?stringstream",
    "stdexcept": "(logic|runtime)_error",
    "stop_token": "stop_(callback|source|token)",
    "string": "getline|sto(d|i|ul|ull)|to_string|w?string",
    "string_view": "(u32|w)?string_view|string_view_literals",
    "system_error": "errc|error_code|generic_category",
    "thread": "j?thread|this_thread",
    "tuple": "ignore|tie|tuple",
    "type_traits": r"conditional_t|integral_constant|is_\w+_v",
    "unordered_map": "unordered_map",
    "unordered_set": "unordered_set",
    "utility": r"cmp_\w+|exchange|in_range|(make_)?integer_sequence",
    "variant": "get_if|holds_alternative|variant|variant_size_v|visit",
    "vector": "vector",
}
# These are declared by several headers, or come with any container or stream.
EVERYWHERE = """abs|r?begin|end|erase(_if)?|forward|get|in_place_type|initializer_list|move|pair
    |s?size|swap|boolalpha|endl|fixed|flush|hex|ios|left|ostream|scientific|stream(off|size)|uppercase|ws"""
# We write these without std::.
C_NAMES = {"cstdint": r"u?int(8|16|32|64|ptr)_t|U?INT(8|16|32|64)_(MIN|MAX)|SIZE_MAX"}
# The headers that the standard lets stand for another.
ALSO_GIVES = {"chrono": "ratio", "string": "string_view", "thread": "stop_token"}

INCLUDE = re.compile(r'^\s*#\s*include\s*([<"])(.+?)[>"]', re.MULTILINE)
COMMENT_OR_LITERAL = re.compile(
    r"""//[^\n]*|R"(\w*)\(.*?\)\1"|'(\\.|[^'])'|"(\\.|[^"\\])*\"""", re.S
)
STANDARD_NAME = re.compile(r"\bstd::((?:ranges::|views::)?\w+)")


@cache
def included_by(file: str) -> frozenset[str]:
    headers = set()
    for bracket, header in INCLUDE.findall(Path(file).read_text()):
        if bracket == "<":
            headers |= {header, ALSO_GIVES.get(header, header)}
        elif Path(header).is_file():
            headers |= included_by(header)
    return frozenset(headers)


@cache
def header_of(name: str) -> str | None:
    """Empty for a name that needs no header of its own, and None for one that we do not know."""
    for header, names in {"": EVERYWHERE, **STANDARD_NAMES}.items():
        if re.fullmatch(names, name, re.VERBOSE):
            return header
    return None


def violations(file: str) -> Iterator[str]:
    code = COMMENT_OR_LITERAL.sub("", Path(file).read_text())
    needed = {}
    for name in STANDARD_NAME.findall(code):
        header = header_of(name)
        if header is None:
            yield f"{file}: add std::{name} to the table in .ci/check_includes.py"
        elif header:
            needed[header] = f"std::{name}"
    for header, names in C_NAMES.items():
        if use := re.search(rf"\b({names})\b", code):
            needed[header] = use[0]
    for header in sorted(needed.keys() - included_by(file)):
        yield f"{file}: {needed[header]} needs <{header}>"


if __name__ == "__main__":
    sys.exit("\n".join(line for file in sys.argv[1:] for line in violations(file)) or None)
