"""What the agent's actions before the next cut are likely to need. `bench/train.py` learns it from recorded runs."""

from functools import cache
from pathlib import Path
from typing import NamedTuple, Protocol

import numpy as np

from contextkeel.compaction.record.book import Book, Figures
from contextkeel.compaction.record.features import Features, Table

WEIGHTS_FORMAT = 1
SHIPPED = Path(__file__).with_name("weights.npz")


class Scores(NamedTuple):
    terms: Figures  # each term's expected share of all the values that those actions take from the history
    stretches: Figures  # how often, for each action, a stretch is expected to be quoted


class Scorer(Protocol):
    def score(self, book: Book, room: int) -> Scores: ...


class Network(NamedTuple):
    """Two small hidden layers, and the logarithm of the result."""

    layers: list[tuple[Table, Table]]

    def __call__(self, table: Table) -> Figures:
        for weights, bias in self.layers[:-1]:
            table = np.maximum(0, table @ weights + bias)
        weights, bias = self.layers[-1]
        # Rounded, so that machines whose arithmetic differs in the last digit make the same view.
        figures: Figures = np.exp(np.minimum(0, np.round((table @ weights + bias)[:, 0].astype(float), 2)))
        return figures


class LearnedScorer(NamedTuple):
    terms: Network
    stretches: Network

    def score(self, book: Book, room: int) -> Scores:
        features = Features(book, room)
        terms = self.terms(features.of_terms())
        return Scores(terms, self.stretches(features.of_stretches()))

    def save(self, path: Path) -> None:
        arrays = [array.astype(np.float16) for network in self for layer in network.layers for array in layer]
        np.savez_compressed(path, *arrays, format=WEIGHTS_FORMAT)


@cache
def load(path: Path) -> Scorer:
    with np.load(path) as file:
        arrays = [file[f"arr_{number}"].astype(np.float32) for number in range(len(file) - 1)]
    layers = list(zip(arrays[::2], arrays[1::2], strict=True))
    return LearnedScorer(Network(layers[: len(layers) // 2]), Network(layers[len(layers) // 2 :]))
