"""Train the record's scorer on recorded runs, which label themselves: what did the agent go on to use?

    uv run python bench/train.py CORPUS [CORPUS...]                  writes the weights that the package ships
    uv run python bench/train.py CORPUS [CORPUS...] --held-out DIR   also one file for each family, trained without it

A corpus is a folder of `FAMILY-*.jsonl.gz` files. Each line has `messages` in the Chat Completions format.
"""

import argparse
import gzip
import json
import random
from bisect import bisect_right
from collections import Counter, defaultdict
from itertools import accumulate, pairwise
from pathlib import Path

import numpy as np

from contextkeel.compaction.conversation import Reader
from contextkeel.compaction.index import CutIndex
from contextkeel.compaction.record import scorer
from contextkeel.compaction.record.book import Book
from contextkeel.compaction.record.compose import within_reach
from contextkeel.compaction.record.features import Features
from contextkeel.compaction.record.pages import Pages, argument_texts, line_key
from contextkeel.compaction.record.terms import LONGEST_PHRASE, SHAPE_TRAITS, SHAPES, fields_in, phrase_in
from contextkeel.events import Target
from contextkeel.formats import FORMATS

LONG_RUN, LONG_ROOMS, SHARES = 100_000, (20_000, 40_000, 40_000, 80_000), (0.2, 0.33, 0.33, 0.5)
CUTS_PER_FAMILY, LONG_CUTS_PER_FAMILY = 1200, 160
UNTIL_NEXT_CUT = 0.45  # of the room
AFTER_NEXT_CUT = 0.3  # what is needed soon after that is the same kind of thing, so it counts a little
DROPPED, NOISE, DECAY = 0.08, 0.12, 0.8
IN_SPEECH = 0.5  # a call that lacks a value does more harm than a sentence
UNNEEDED_PER_CUT = 120
NEWEST_SHARE = 0.1  # of the room surely stays word for word


def values_used(passage):
    """The values in an action, each as the lists of keys that would give it, the best first."""
    for text in [text for _, text in argument_texts(passage.call.arguments)] if passage.call else [passage.text]:
        found = [terms for _, terms in fields_in(text, names_are_terms=True)]
        if passage.call and len(text) <= LONGEST_PHRASE and len(found) <= 4 and "\n" not in text and not text.isdigit():
            words = [term.key for terms in found for term in terms if not trait(term, "part")]
            yield [[term.key for term in phrase_in(text)], words]
        for first, *parts in found:
            if trait(first, "exact") and trait(first, "length") > 0.5:
                yield [[first.key], [part.key for part in parts]]


def trait(term, name):
    return SHAPES[term.shape].traits[SHAPE_TRAITS.index(name)]


def labels(book, later, later_pages, in_prompt, next_cut):
    """For each term and each stretch of `book`, how much the actions in `later` needed it."""
    place = {key: number for number, key in enumerate(book.term_key.tolist())}
    terms, stretches = np.zeros(len(place)), np.zeros(len(book.stretch_page))
    seen_terms, seen_lines, steps = set(in_prompt), set(), defaultdict(list)
    for passage, page in zip(later, later_pages, strict=True):
        steps[passage.step].append((passage, page))
    actions = 0
    for step in steps.values():
        acting = [passage for passage, _ in step if passage.speaker in ("assistant", "tool")]
        needed = {}
        for source, choices in ((passage, used) for passage in acting for used in values_used(passage)):
            keys = next((keys for keys in choices if keys and all(k in place or k in seen_terms for k in keys)), ())
            needed[tuple(key for key in keys if key not in in_prompt)] = 1 if source.call else IN_SPEECH
        needed.pop((), None)
        nearness = 1 if acting and acting[0].step < next_cut else AFTER_NEXT_CUT
        actions += bool(acting) * nearness
        for keys, weight in needed.items():
            for key in set(keys) - seen_terms:
                terms[place[key]] += nearness * weight / len(needed) ** 0.8 / len(keys) ** 0.7
        for text in (text for p in acting if p.call for _, text in argument_texts(p.call.arguments) if "\n" in text):
            lines = {line_key(line) for line in text.split("\n")} - {0}
            if len(lines & seen_lines) < 0.8 * len(lines):
                stretches += nearness * quoted_stretches(book, lines)
        for _, page in step:
            seen_terms.update(page.mentions[:, 0].tolist())
            seen_lines.update(page.row_facts[:, 3].tolist(), page.quoted_lines.tolist())
    return terms / max(1, actions), stretches / max(1, actions)


def quoted_stretches(book, lines):
    """The stretches of the newest page that holds nearly all of the lines. A part of them counts for less."""
    wanted, found = np.array(list(lines)), np.zeros(len(book.stretch_page))
    rows = np.flatnonzero(np.isin(book.row_line, wanted) & book.row_is_text)
    holders = Counter(
        page for page, _ in set(zip(book.row_page[rows].tolist(), book.row_line[rows].tolist(), strict=True))
    )
    written = {
        n: len(lines.intersection(p.quoted_lines.tolist())) for n, p in enumerate(book.pages) if len(p.quoted_lines)
    }
    options = [(held, page, False) for page, held in holders.items()] + [
        (held, page, True) for page, held in written.items()
    ]
    held, page, is_call = max(options, default=(0, 0, False))
    if held >= min(2, len(lines)) > 0:
        chosen = [book.page_start[page] + book.pages[page].first - 1] if is_call else rows[book.row_page[rows] == page]
        found[book.row_stretch[chosen]] = 1 if held >= 0.8 * len(lines) else 0.15
    return found


def examples(messages, cuts, draw):
    """Features, label and weight for the terms and for the stretches, at some places where a cut could fall."""
    conversation = Reader().read({"messages": messages}, FORMATS["chat"], Target())
    index, outlines = CutIndex(conversation, is_plain=False), Pages()
    prompt = "\n".join(conversation.entry(number).text for number in range(conversation.head))
    in_prompt = {term.key for _, terms in fields_in(prompt, names_are_terms=True) for term in terms}
    before, total = list(accumulate(index.step_tokens, initial=0)), sum(index.step_tokens)
    places = []
    for _ in range(cuts):
        room = draw.choice(LONG_ROOMS) if total > LONG_RUN else max(600, int(draw.choice(SHARES) * total))
        if steps := [n for n, span in enumerate(index.spans) if span.role == "assistant" and before[n] > room]:
            places.append((draw.choice(steps), room))
    for step, room in sorted(set(places)):
        next_cut, stop = (
            bisect_right(before, before[step] + share * room) for share in (UNTIL_NEXT_CUT, 2 * UNTIL_NEXT_CUT)
        )
        earlier = within_reach([passage for passage in index.passages if passage.step < step], room)
        later = [passage for passage in index.passages if step <= passage.step < stop]
        book = Book(earlier, [outlines.of(passage, "") for passage in earlier])
        features = Features(book, room)
        of_terms, of_stretches = labels(
            book, later, [outlines.of(passage, "") for passage in later], in_prompt, next_cut
        )
        is_open = ~np.isin(book.term_key, list(in_prompt))
        kept = next(n for n in range(step) if before[step] - before[n] <= NEWEST_SHARE * room or n == step - 1)
        if before[step] - before[kept] < room / 2:
            is_open[book.mention_term[book.page_age[book.mention_page] < step - kept]] = False
        yield (
            sampled(features.of_terms()[is_open], of_terms[is_open], draw),
            sampled(features.of_stretches(), of_stretches, draw),
        )


def sampled(table, needs, draw):
    """Most of what was not needed is left out, and the rest weighs more."""
    chance = np.where(needs > 0, 1, min(1, UNNEEDED_PER_CUT / max(1, len(needs))))
    kept = np.random.default_rng(draw.getrandbits(32)).random(len(needs)) < chance
    return np.column_stack([table[kept], needs[kept], 1 / chance[kept]]).astype(np.float32)


def read_families(folders):
    files = defaultdict(list)
    for path in sorted(path for folder in folders for path in folder.glob("*.jsonl.gz")):
        files[path.name.split("-")[0]].append(path)
    if not files:
        raise SystemExit(f"No *.jsonl.gz in {', '.join(map(str, folders))}.")
    for family, paths in files.items():
        runs = [json.loads(line)["messages"] for path in paths for line in gzip.open(path)]  # noqa: SIM115
        is_long = sum(len(json.dumps(run)) for run in runs) > 4 * LONG_RUN * len(runs)
        cuts, draw = -(-(LONG_CUTS_PER_FAMILY if is_long else CUTS_PER_FAMILY) // len(runs)), random.Random(family)
        found = [example for run in runs for example in examples(run, cuts, draw)]
        tables = [np.concatenate(part) for part in zip(*found, strict=True)]
        for table in tables:
            table[:, -1] *= CUTS_PER_FAMILY / len(found)  # each family counts the same
        print(f"{family}: {len(runs)} runs, {len(found)} cuts", flush=True)
        yield family, tables


def fit(table, sizes, steps):
    """A network for the logarithm of the label, by Adam on the Poisson loss."""
    draw = np.random.default_rng(0)
    features, needs, weights = table[:, :-2], np.minimum(table[:, -2], 0.5), table[:, -1]
    mean, spread = features.mean(0), features.std(0) + 0.2
    layers = [
        [(draw.normal(size=shape) * (1 / shape[0]) ** 0.5).astype(np.float32), np.zeros(shape[1], np.float32)]
        for shape in pairwise([features.shape[1], *sizes, 1])
    ]
    layers[-1][1] += np.log(np.average(needs, weights=weights) + 1e-9)
    arrays = [array for layer in layers for array in layer]
    moments, scale = [[np.zeros_like(a), np.zeros_like(a)] for a in arrays], 1 / np.mean(needs * weights + 1e-9)
    for step in range(1, steps + 1):
        batch = draw.integers(len(needs), size=1024)
        values = [(features[batch] - mean) / spread]
        values[0] *= draw.random(values[0].shape, np.float32) >= DROPPED
        values[0] /= 1 - DROPPED
        values[0] += draw.standard_normal(values[0].shape, np.float32) * NOISE  # so that no fine detail is relied on
        for matrix, bias in layers[:-1]:
            values.append(np.maximum(0, values[-1] @ matrix + bias))
        logs = (values[-1] @ layers[-1][0] + layers[-1][1])[:, 0]
        error = ((np.exp(np.minimum(logs, 0)) - needs[batch]) * weights[batch] * scale / len(batch))[:, None].astype(
            np.float32
        )
        slopes = []
        for (matrix, _), value in zip(layers[::-1], values[::-1], strict=True):
            slopes[:0] = value.T @ error, error.sum(0)
            error = error @ matrix.T * (value > 0)
        rate = 0.004 * min(step / 100, 1 - step / (steps + 1))
        for array, slope, (first, second) in zip(arrays, slopes, moments, strict=True):
            first += 0.1 * (slope - first)
            second += max(0.005, 1 / step) * (slope**2 - second)
            array -= rate * (first / (np.sqrt(second) + 1e-8) + DECAY * array * (array.ndim == 2))
    layers[0] = [layers[0][0] / spread[:, None], layers[0][1] - (mean / spread) @ layers[0][0]]
    return scorer.Network([tuple(layer) for layer in layers])


def train(families, path):
    terms, stretches = (np.concatenate(part) for part in zip(*families, strict=True))
    scorer.LearnedScorer(fit(terms, (48, 24), 2000), fit(stretches, (16, 8), 1200)).save(path)


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("corpus", nargs="+", type=Path)
    parser.add_argument("--held-out", type=Path, metavar="DIR")
    parser.add_argument("--out", type=Path, default=scorer.SHIPPED)
    arguments = parser.parse_args()
    families = dict(read_families(arguments.corpus))
    train(families.values(), arguments.out)
    for family in families if arguments.held_out else ():
        arguments.held_out.mkdir(parents=True, exist_ok=True)
        train([tables for name, tables in families.items() if name != family], arguments.held_out / f"{family}.npz")


if __name__ == "__main__":
    main()
