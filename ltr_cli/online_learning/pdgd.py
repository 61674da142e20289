"""Pairwise differentiable gradient descent (Oosterhuis and de Rijke 2018).

Each session shows a Plackett-Luce sample of the scores s. A clicked document i is preferred to
each unclicked j down to one rank below the last click. With o the list, o' the list with i and j
swapped, and p = sigmoid(s_i - s_j):

    parameters += learning_rate * sum P(o') / (P(o) + P(o')) * p * (1 - p) * grad(s_i - s_j)
"""

from collections.abc import Iterator
from functools import partial
from typing import NamedTuple

import numpy as np

from ltr_cli.core.arrays import Bools, Floats, Ints
from ltr_cli.core.errors import UserError
from ltr_cli.core.kernels import compile_vectorised_kernel
from ltr_cli.core.rng import create_rng
from ltr_cli.learners.training import LearnerResult
from ltr_cli.online_learning.context import OnlineContext, UnitFeatures
from ltr_cli.online_learning.options import PDGDOptions
from ltr_cli.online_learning.users import Users, sample_clicks
from ltr_cli.rankers.models.network import Network
from ltr_cli.rankers.options import TrainingOptions


class Scorer(NamedTuple):
    """score(x) = output @ relu(weights @ x + biases), or weights[0] @ x if `output` is empty."""

    weights: Floats
    """Shaped (units, features)."""
    biases: Floats
    output: Floats


@compile_vectorised_kernel
def compute_scores(scorer: Scorer, features: Floats, activations: Floats, scores: Floats) -> None:
    """Fills `scores`, and the hidden layer's `activations`, shaped (documents, units)."""
    for document in range(len(features)):
        score = 0.0
        for unit in range(len(scorer.weights)):
            value = scorer.biases[unit]
            for column in range(features.shape[1]):
                value += scorer.weights[unit, column] * features[document, column]
            if len(scorer.output):
                activations[document, unit] = max(value, 0.0)
                value = scorer.output[unit] * activations[document, unit]
            score += value
        scores[document] = score


@compile_vectorised_kernel
def sample_ranking(scores: Floats, ranking: Ints, masses: Floats, rng: np.random.Generator) -> None:
    """Fills `ranking` with a Plackett-Luce sample, and overwrites `scores`.

    `masses[0, k]` becomes exp(score) of the document at index k, and `masses[1, k]` the sum of
    exp(score) over that document and all that are not above it, both up to one factor.
    """
    max_score = scores.max()
    for document in range(len(scores)):
        scores[document] = np.exp(max(scores[document] - max_score, -300.0))
    for index in range(len(ranking)):
        total = 0.0
        for document in range(len(scores)):
            total += scores[document]
        remainder, selected = rng.random() * total, 0
        for document in range(len(scores)):
            if scores[document] > 0:
                selected, remainder = document, remainder - scores[document]
                if remainder < 0:
                    break
        ranking[index], masses[0, index], masses[1, index] = selected, scores[selected], total
        scores[selected] = 0


@compile_vectorised_kernel
def compute_score_gradients(
    masses: Floats, clicks: Bools, pair_depth: int, gradients: Floats
) -> None:
    """Fills `gradients` with the update's coefficient of each of the top `pair_depth` scores."""
    gradients[:] = 0
    for upper in range(pair_depth):
        for lower in range(upper + 1, pair_depth):
            if clicks[upper] == clicks[lower]:
                continue
            upper_mass, lower_mass = masses[0, upper], masses[0, lower]
            odds = 1.0  # P(o) / P(o'). Only the denominators between the two documents differ.
            for index in range(upper + 1, lower + 1):
                odds *= (max(masses[1, index] - lower_mass, 0.0) + upper_mass) / masses[1, index]
            gradient = upper_mass * lower_mass / ((upper_mass + lower_mass) ** 2 * (1 + odds))
            gradient = gradient if clicks[upper] else -gradient
            gradients[upper] += gradient
            gradients[lower] -= gradient


@compile_vectorised_kernel
def update_scorer(
    scorer: Scorer, features: Floats, activations: Floats, documents: Ints, steps: Floats
) -> None:
    """Adds steps[i] * grad(score of documents[i]) to the parameters."""
    is_linear = len(scorer.output) == 0
    for unit in range(len(scorer.weights)):
        output_step = 0.0
        for index in range(len(documents)):
            document, step = documents[index], steps[index]
            if not is_linear:
                if activations[document, unit] <= 0:
                    continue
                output_step += step * activations[document, unit]
                step *= scorer.output[unit]
                scorer.biases[unit] += step
            for column in range(features.shape[1]):
                scorer.weights[unit, column] += step * features[document, column]
        if not is_linear:
            scorer.output[unit] += output_step


@compile_vectorised_kernel
def run_pdgd_sessions(
    scorer: Scorer,
    features: Floats,
    offsets: Ints,
    learning_rate: float,
    rng: np.random.Generator,
    users: Users,
    queries: Ints,
    shown_rows: Ints,
) -> None:
    max_size, depth = (offsets[1:] - offsets[:-1]).max(), shown_rows.shape[1]
    scores, activations = np.empty(max_size), np.empty((max_size, len(scorer.output)))
    ranking, clicks = np.empty(depth, np.int64), np.empty(depth, np.bool_)
    masses, gradients = np.empty((2, depth)), np.empty(depth)
    for session in range(len(queries)):
        start, stop = offsets[queries[session]], offsets[queries[session] + 1]
        query_features, size = features[start:stop], min(depth, stop - start)
        compute_scores(scorer, query_features, activations, scores)
        sample_ranking(scores[: stop - start], ranking[:size], masses, rng)
        for index in range(size):
            shown_rows[session, index] = start + ranking[index]
        last_click = sample_clicks(users, shown_rows[session, :size], clicks, rng)
        if last_click >= 0:
            pair_depth = min(last_click + 2, size)
            compute_score_gradients(masses, clicks, pair_depth, gradients)
            gradients *= learning_rate
            update_scorer(scorer, query_features, activations, ranking[:pair_depth], gradients)


def _initialise_scorer(initial: Floats, options: PDGDOptions, rng: np.random.Generator) -> Scorer:
    """A network has Xavier weights. If `initial` is not 0, it starts as that linear function."""
    if options.model == "linear":
        return Scorer(initial[None].copy(), np.zeros(1), np.zeros(0))
    width, feature_count = options.hidden, len(initial)
    weights = rng.normal(0, np.sqrt(2 / (feature_count + width)), (width, feature_count))
    scorer = Scorer(weights, np.zeros(width), rng.normal(0, np.sqrt(2 / (width + 1)), width))
    if initial.any():
        # Unit 0 is active on all of [0, 1]^features. Its two factors have equal norms.
        norm = np.sqrt(np.linalg.norm(initial))
        weights[0], scorer.biases[0] = initial / norm, -initial.clip(max=0).sum() / norm
        scorer.output[:] = 0
        scorer.output[0] = norm
    return scorer


def _build_result(context: OnlineContext, scorer: Scorer, features: UnitFeatures) -> LearnerResult:
    weights, intercepts = features.convert_to_normalised(scorer.weights)
    if not len(scorer.output):
        return context.build_linear_result(weights[0])
    state = {
        "layers.0.weight": weights,
        "layers.0.bias": scorer.biases + intercepts,
        "head.weight": scorer.output[None],
        "head.bias": np.zeros(1),
    }
    options = TrainingOptions(model="mlp", hidden=[len(weights)])
    return context.build_result(
        Network(options, {name: values.astype(np.float32) for name, values in state.items()})
    )


def run_pdgd(context: OnlineContext, options: PDGDOptions) -> Iterator[LearnerResult]:
    traffic, rng = context.traffic, create_rng(context.seed, "online learner")
    features = context.build_unit_features()
    initial_weights = features.convert_from_normalised(context.fit_initial_weights())
    scorer = _initialise_scorer(initial_weights, options, rng)
    arguments = scorer, features.values, traffic.documents.offsets, options.learning_rate, rng
    for query_sessions in traffic.periods:
        traffic.serve_sessions(partial(run_pdgd_sessions, *arguments), query_sessions, rng)
        if not all(np.isfinite(values).all() for values in scorer):
            raise UserError(f"pdgd diverged. Lower its learning_rate ({options.learning_rate})")
        yield _build_result(context, scorer, features)
