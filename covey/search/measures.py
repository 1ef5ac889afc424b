"""Effectiveness measures of a ranking, from ir-measures, with a paired t-test against a baseline."""

import ast
import re
from collections.abc import Sequence
from typing import Any

import ir_measures
import numpy as np
from numpy.typing import NDArray

from covey.errors import InputError, format_option
from covey.formats.qrels import Qrels
from covey.formats.run_files import SCORE_SCALE, encode_run_docnos, round_scores
from covey.search.searcher import Ranking
lazy from covey.evaluate.significance import run_paired_t_test

type Measures = dict[str, Any]  # The ir-measures object of each display name.

_TOLERANCE = 1e-12
_MEASURE_NAME = re.compile(r"(?:\([^()]*\)|[^\s,])+")  # A comma inside parentheses separates parameters.


def _parse_measure(name: str) -> Any:
    """Return the measure `Name(key=value, ...)@cutoff`. `ir_measures.parse_measure` fails on Python 3.14 and later."""
    node, cutoff = ast.parse(name, mode="eval").body, None
    if isinstance(node, ast.BinOp) and isinstance(node.op, ast.MatMult):
        cutoff = ast.literal_eval(node.right)
        node = node.left
    parameters = {}
    if isinstance(node, ast.Call) and not node.args:
        parameters = {str(item.arg): ast.literal_eval(item.value) for item in node.keywords}
        node = node.func
    measure = ir_measures.measures.registry.get(ast.unparse(node))
    if measure is None:
        raise ValueError("unknown name")
    return measure(**parameters) if cutoff is None else measure(**parameters) @ cutoff


def parse_measures(measures: Any) -> Measures:
    """Return the measures in a string of names, an ir-measures object, or a sequence of either."""
    items = [measures] if isinstance(measures, str | ir_measures.Measure) else measures
    parsed_measures = {}
    for item in items:
        for name in _MEASURE_NAME.findall(item) if isinstance(item, str) else [item]:
            try:
                measure = _parse_measure(name) if isinstance(name, str) else name
                measure.validate_params()
                # trec_eval aborts the process on a cutoff of 0.
                if measure.params.get("cutoff", 1) < 1:
                    raise ValueError("the cutoff is below 1")
                ir_measures.evaluator([measure], {"1": {"document": 1}})
            except (ValueError, SyntaxError, AssertionError, TypeError, KeyError) as error:
                raise InputError(
                    f"Cannot compute the measure {name} ({' '.join(str(error).split()).rstrip('.')}). "
                    "Pass a name from ir-measures, such as nDCG@20, RR@10 or 'P(rel=2)@5'."
                ) from None
            parsed_measures[str(name)] = measure
    if not parsed_measures:
        raise InputError(f"{format_option('measures')} is empty. Pass a name such as nDCG@20.")
    return parsed_measures


def _aggregate_values(measure: Any, values: NDArray[np.float64]) -> float:
    """Return the mean of `values`, or their sum if `measure` is a count such as NumRet."""
    aggregator = measure.aggregator()
    for value in values.tolist():
        aggregator.add(value)
    return float(aggregator.result())


def _compute_topic_measures(
    ranking: Ranking, topics: Sequence[str], docnos: Sequence[str], qrels: Qrels, measures: Measures
) -> dict[str, NDArray[np.float64]]:
    """Return each measure for each topic in `qrels`. Scores are rounded, so they tie as in the run file."""
    run = {}
    for topic, documents, scores in zip(topics, ranking.documents, ranking.scores, strict=True):
        if topic in qrels and documents[0] >= 0:
            hits = zip(documents.tolist(), (round_scores(scores) / SCORE_SCALE).tolist(), strict=True)
            run[topic] = {docnos[document]: score for document, score in hits if document >= 0}
    # The topics are numbered, because some evaluators accept no other ids.
    numbers = {topic: str(number) for number, topic in enumerate(qrels, 1)}
    numbered_qrels = {numbers[topic]: grades for topic, grades in qrels.items()}
    numbered_run = {numbers[topic]: hits for topic, hits in run.items()}
    # In one call, ir-measures may apply one measure's `judged_only` or `gains` to another that has none.
    groups: dict[str, set[Any]] = {}
    for measure in measures.values():
        parameters = {key: value for key, value in measure.params.items() if key != "cutoff"}
        groups.setdefault(repr(parameters), set()).add(measure)
    values = {
        (metric.measure, metric.query_id): metric.value
        for group in groups.values()
        for metric in ir_measures.iter_calc(group, numbered_qrels, numbered_run)
    }
    return {
        name: np.array([values.get((measure, number), 0.0) for number in numbers.values()], np.float64)
        for name, measure in measures.items()
    }


def _compare_with_baseline(
    measure: Any, values: NDArray[np.float64], baseline: NDArray[np.float64]
) -> dict[str, Any]:
    # The t statistic is undefined if the differences have no variance, as with a single topic.
    test = run_paired_t_test(values, baseline) if np.ptp(values - baseline) > _TOLERANCE else {}
    return {
        "bm25": _aggregate_values(measure, baseline),
        "gain": float(values.mean() / baseline.mean() - 1) if baseline.any() else None,
        "t": test.get("t"),
        "p": test.get("p"),
    }


def evaluate_rankings(
    rankings: Sequence[Ranking],
    baseline: Ranking | None,
    topics: Sequence[str],
    docnos: Sequence[str],
    qrels: Qrels,
    measures: Measures,
) -> list[dict[str, Any]]:
    """Return each ranking's `measures` over the `topics` that are in `qrels`. A topic with no hits scores 0."""
    docnos = encode_run_docnos(docnos)
    judgments = {}
    for topic in filter(qrels.__contains__, topics):
        grades = list(qrels[topic].values())
        # trec_eval sizes an array by a topic's highest grade, and crashes if that is negative.
        grades = [0] * len(grades) if max(grades) < 0 else grades
        judgments[topic] = dict(zip(encode_run_docnos(list(qrels[topic])), grades, strict=True))
    missing_docnos = {docno for grades in judgments.values() for docno in grades}.difference(docnos)
    baseline_values = baseline and _compute_topic_measures(baseline, topics, docnos, judgments, measures)

    def evaluate_ranking(ranking: Ranking) -> dict[str, Any]:
        values = _compute_topic_measures(ranking, topics, docnos, judgments, measures)
        comparison = None
        if baseline_values:
            comparison = {
                name: _compare_with_baseline(measure, values[name], baseline_values[name])
                for name, measure in measures.items()
            }
        return {
            "measures": {
                name: _aggregate_values(measure, values[name]) for name, measure in measures.items()
            },
            "topics_averaged": len(judgments),
            "topics_not_judged": len(topics) - len(judgments),
            "judged_topics_not_asked": len(qrels) - len(judgments),
            "judged_documents_missing": len(missing_docnos),
            "against_bm25": comparison,
        }

    return list(map(evaluate_ranking, rankings))
