"""Mutations of text formats that preserve the syntax, so that they reach the code behind the parser."""

import copy
import gzip
import json
import re
import zlib

NUMBERS = [0, 1, -1, 2, 3, 0.5, -0.5, 1e-320, 255, 999, 9999, 70_000, 10**7, 2**31, -(2**31), 2**53, 2**63, 1e30, 1e308]
STRINGS = ["", " ", "nan", "inf", "-inf", "a", "cat", "..", "../a.jpg", "/", "\0", "a\nb", "²", "٣", "é" * 300, "x#1"]
VALUES = [*NUMBERS, *STRINGS, None, True, False, [], {}, [[]], [None], [1], [[1, 2]], ["a"], {"a": 1}, {"a": "b"}]

_TOKEN_PATTERN = re.compile(r"[-\w.]+")
#: A repeated entry is chosen more often.
_JSON_MUTATIONS = ("delete", "insert", "reuse", "number", "number", "value", "value")
_LINE_MUTATION_PROBABILITY = 0.2
_NUMERIC_TOKEN_PROBABILITY = 0.7


def mutate_text_file(filename, content, rng):
    """Return the bytes `content` with one mutation that suits the suffix of `filename`.

    Raises:
        ValueError: If `content` has too little structure left to mutate.
    """
    if filename.endswith(".gz"):
        try:
            decompressed = gzip.decompress(content)
        except (OSError, EOFError, zlib.error) as error:
            raise ValueError(f"{filename} is not valid gzip data.") from error
        return gzip.compress(mutate_text_file(filename.removesuffix(".gz"), decompressed, rng), mtime=0)
    text = content.decode()
    if not _TOKEN_PATTERN.search(text):
        raise ValueError(f"{filename} contains no tokens.")
    if filename.endswith(".json"):
        return json.dumps(mutate_json(json.loads(text), rng)).encode()
    if filename.endswith(".jsonl"):
        documents = mutate_json([json.loads(line) for line in text.splitlines()], rng)
        return "".join(json.dumps(document) + "\n" for document in documents).encode()
    if rng.random() < _LINE_MUTATION_PROBABILITY:
        return _mutate_line(text, rng).encode()
    return _mutate_token(text, rng).encode()


def mutate_json(document, rng):
    """Mutate one node of the parsed JSON `document` in place, and return `document`.

    Raises:
        ValueError: If `document` has no child nodes.
    """
    locations = list(_iterate_locations(document))
    if not locations:
        raise ValueError(f"document has no child nodes: {document!r}")
    parent, key = rng.choice(locations)
    other_parent, other_key = rng.choice(locations)
    value = parent[key]
    other_value = copy.deepcopy(other_parent[other_key])
    match rng.choice(_JSON_MUTATIONS):
        case "delete":
            del parent[key]
        case "insert" if isinstance(parent, list):
            parent.insert(key, copy.deepcopy(value))
        case "insert":
            parent[str(other_key)] = other_value
        case "reuse":
            parent[key] = rng.choice([other_value, [value], str(value)])
        case "number" if isinstance(value, int | float):
            parent[key] = rng.choice(NUMBERS)
        case _:
            parent[key] = rng.choice(VALUES)
    return document


def _iterate_locations(node):
    """Yield the (container, key) of every descendant of `node`, depth first."""
    if not isinstance(node, dict | list):
        return
    for key in node if isinstance(node, dict) else range(len(node)):
        yield node, key
        yield from _iterate_locations(node[key])


def _mutate_line(text, rng):
    """Delete a line, duplicate it, or insert a copy of another line before it."""
    lines = text.splitlines(keepends=True)
    index = rng.randrange(len(lines))
    line = lines[index]
    lines[index : index + 1] = rng.choice([[], [line, line], [rng.choice(lines), line]])
    return "".join(lines)


def _mutate_token(text, rng):
    """Replace one token, usually a number, with an edge-case value or with another token."""
    tokens = list(_TOKEN_PATTERN.finditer(text))
    numeric_tokens = [token for token in tokens if token[0][-1].isdigit()]
    use_numeric_token = numeric_tokens and rng.random() < _NUMERIC_TOKEN_PROBABILITY
    target = rng.choice(numeric_tokens if use_numeric_token else tokens)
    replacements = rng.choice([NUMBERS, NUMBERS, VALUES, [token[0] for token in tokens]])
    return f"{text[: target.start()]}{rng.choice(replacements)}{text[target.end() :]}"
