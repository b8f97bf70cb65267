"""The stages of a chain: wallet run examples/essay --input '"To be, or not to be"'"""

import re
from collections import Counter


def split(text):
    return re.findall(r"\w+", text.lower())


def count(words):
    return len(words)


def commonest(words):
    return dict(Counter(words).most_common(2))


def report(results):
    words, common = results
    return {"words": words, "commonest": common}
