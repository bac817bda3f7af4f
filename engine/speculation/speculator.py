"""Grows each sequence's tree from all sources, for as long as a draft is worth its cost.

A draft that is accepted with probability `p` gains `p` tokens. It pays if the engine would
decode fewer than that in the time that the draft adds to the pass. That time is not the same for
each draft, so the trees are grown generously, and then pruned to the size that saves most.

A batch takes as many passes as its slowest text. Constrained texts all gain from drafts, but free
ones gain in bursts, which seldom fall to the slowest. So their drafts have a higher price there.
"""

from __future__ import annotations

import contextlib
import functools
import heapq
import itertools
import logging
import time
from collections import defaultdict
from collections.abc import Collection, Hashable, Iterator

import numpy as np

from constrain import ConstraintError
from constrain.runtime.meter import Busy

from ..requests.tree import Node, Tree
from ..sampling.masks import Masks
from ..settings import draft_sources
from .acceptance import AcceptanceRates, Proposal
from .copies import CopyProposer
from .costs import CostModel
from .draft_model import DraftModel
from .grammar_proposer import GrammarProposer
from .ngrams import NgramProposer
from .open_values import open_value
from .token_index import TokenIndex

_log = logging.getLogger("constrain.engine")

_MAX_DRAFTS = 32
_MAX_SECONDS = 0.02  # For growing one tree.
_SHORTLIST = 0.7  # The share of a draft's usual price from which it is considered.
# What other texts gained stands in for a request's own record, with the weight of so many passes.
_USUAL_WEIGHT, _USUAL_PASSES = 6, 16
_MARGIN = 1.15  # Estimates that look best tend to be too high.
_SURE, _MOST = 0.9, 0.995  # Probabilities. Beside a sure proposal, no n-gram is looked for.
_SURE_RUN = 0.7  # That all of a run of drafts is accepted.
_MODEL_DEPTH = 6
_MODEL_PRIOR = 0.7
_MODEL_FIRST_PASSES = 8  # Until then the draft model's cost is a guess.
_MODEL_RETRY = 64  # Steps after which a draft model that didn't pay is tried again.
_SAMPLED_CHILDREN = (2, 1, 1)  # By depth. Fixed, so that a seed gives one text.


class Speculator:
    def __init__(
        self,
        token_index: TokenIndex,
        costs: CostModel,
        masks: Masks,
        model: DraftModel | None,
        *,
        width: int,
        enabled: bool,
    ) -> None:
        self.costs = costs
        self._grammar, self._ngrams = GrammarProposer(token_index), NgramProposer(token_index)
        self._copies, self._model = CopyProposer(token_index), model
        self._spell = token_index.vocabulary.token_bytes
        self._width, self._enabled = width, enabled
        self._acceptance: defaultdict[Hashable, AcceptanceRates] = defaultdict(AcceptanceRates)
        self._steps_without_model = 0
        self._masks = masks
        # For free and for constrained texts: the tokens that a pass decodes, and that it computes.
        self._usual = {False: np.array([1.0, 1.0]), True: np.array([3.0, 5.0])}

    def draft(self, trees: list[Tree], tokens: int, max_tokens: int) -> float:
        """For a pass that has `tokens` without drafts. Gives the time spent on the draft model."""
        sources = {tree: own for tree in trees if (own := self._sources(tree))}
        if not sources:
            return 0
        fixed = [tree for tree in sources if _is_rejection_sampled(tree, sources[tree])]
        sized = [tree for tree in sources if tree not in fixed and tokens < max_tokens]
        rate, free_rate = self._throughput(trees)
        costs = self.costs.curve(tokens, tokens + _MAX_DRAFTS * max(len(sized), 1) + 1)
        slope = (costs[_MAX_DRAFTS] - costs[2]) / (_MAX_DRAFTS - 2)
        rates = {t: rate if t.sequence.matcher_set.matchers else free_rate for t in sized}
        for tree in sized:
            if (price := _SHORTLIST * rates[tree] * slope) < 1:
                self._grow(tree, tree.nodes[0], None, price)
        started = time.perf_counter()
        if self._model is not None:
            if modelled := [tree for tree in sized if "model" in sources[tree]]:
                self._ask_model(self._model, modelled, rate, rate * slope)
            if fixed:
                self._draw_samples(self._model, fixed)
        seconds = time.perf_counter() - started
        room = max_tokens - tokens - sum(len(tree.nodes) - 1 for tree in fixed)
        _prune(rates, costs[: max(room, 0) + 1], is_alone=tokens == 1)
        return seconds

    def learn(self, tree: Tree, path: list[Node], tokens: list[int]) -> None:
        """`tokens` has the token before the root, and then the one chosen at each of `path`."""
        if not (sources := self._sources(tree)):
            return
        usual = self._usual[bool(tree.sequence.matcher_set.matchers)]
        usual += (np.array([len(path), len(tree.nodes)]) - usual) / _USUAL_PASSES
        for node, before, token in zip(path, tokens, tokens[1:], strict=False):
            rates = self._rates_at(node)
            for proposed, kind in node.proposals:
                rates.observe(kind, hit=proposed == token)
            if "grammar" in sources and node.matcher_set.matchers:
                with self._if_quick(tree):
                    self._grammar.learn(node, before, token)

    @contextlib.contextmanager
    def _if_quick(self, tree: Tree) -> Iterator[None]:
        """Drafts can be done without, so they are worth no long search and fail no request."""
        if not tree.sequence.matcher_set.matchers:
            yield
            return
        try:
            with self._masks.impatience:
                yield
        except (Busy, ConstraintError) as error:
            _log.debug("a draft was given up: %r", error)

    def _sources(self, tree: Tree) -> Collection[str]:
        request = tree.sequence.request
        # A callable may hold state, so it is only ever shown the real text.
        if not self._enabled or request.has_callables or request.runs_alone or request.slow_steps:
            return ()
        return () if request.settings.beams else draft_sources(request.settings)

    def _rates_at(self, node: Node) -> AcceptanceRates:
        request = node.sequence.request
        return self._acceptance[bool(request.constraints), request.settings.temperature > 0.3]

    def _throughput(self, trees: list[Tree]) -> tuple[float, float]:
        """Tokens decoded for each unit of cost: for pricing a constrained text's drafts, and for
        an unconstrained text's, which save only part of a pass's fixed time."""
        generated = computed = 0.0
        for tree in trees:
            request = tree.sequence.request
            gain, size = self._usual[bool(request.constraints)] if self._sources(tree) else (1, 1)
            passes = max(request.generated_tokens - request.accepted_tokens, 0) + _USUAL_WEIGHT
            generated += 1 + (request.accepted_tokens + (gain - 1) * _USUAL_WEIGHT) / passes
            computed += 1 + (request.drafted_tokens + (size - 1) * _USUAL_WEIGHT) / passes
        cost, plain = self.costs.cost(computed), self.costs.cost(len(trees))
        if generated / cost < len(trees) / plain:
            generated, cost = len(trees), plain
        unsaved = min(1 - len(trees) ** -0.5, 0.9 * cost)
        return _MARGIN * generated / cost, _MARGIN * generated / (cost - unsaved)

    def _propose(self, node: Node) -> list[Proposal]:
        request = node.sequence.request
        if not request.needs_every_logit and (token := node.matcher_set.forced_token()) is not None:
            return [Proposal(token, "forced", 1)]
        sources = draft_sources(request.settings)
        if "grammar" not in sources or not node.matcher_set.matchers:
            return self._ngrams.propose(node) if "ngram" in sources else []
        text = b"".join([node.sequence.detokenizer.data, *map(self._spell, node.path)])
        value = open_value(text)
        from_grammar = functools.partial(self._grammar.propose, node, text, value)
        if "ngram" not in sources:
            return from_grammar()
        if value and not value.data:
            return from_grammar() + self._copies.start(node, value, text) or self._ngrams.propose(
                node
            )
        if value and len(node.matcher_set.cursor.next_bytes()) > 1:
            endings = functools.partial(from_grammar, ending=True)
            if copies := self._copies.follow(node, value, endings):
                return copies
        proposals = from_grammar()
        rates = self._rates_at(node)
        is_sure = any(rates.probability(kind, prior) > _SURE for _, kind, prior in proposals)
        return proposals if is_sure else proposals + self._ngrams.propose(node)

    def _grow(self, tree: Tree, node: Node, proposals: list[Proposal] | None, price: float) -> None:
        """Add drafts below `node`, likeliest first, while their probability reaches `price`."""
        waiting: list[tuple[float, int, Node, int]] = []
        order, deadline = itertools.count(), time.thread_time() + _MAX_SECONDS
        added: Node | None = node
        with self._if_quick(tree):
            while True:
                if added is not None:
                    proposals = self._propose(added) if proposals is None else proposals
                    for token, probability in self._weigh(added, proposals).items():
                        if (probability := probability * added.probability) >= price:
                            heapq.heappush(waiting, (-probability, next(order), added, token))
                if not waiting or len(tree.nodes) > _MAX_DRAFTS or time.thread_time() > deadline:
                    return
                negated, _, parent, token = heapq.heappop(waiting)
                added = None if token in parent.children else tree.add(parent, token, -negated)
                proposals = None

    def _weigh(self, node: Node, proposals: list[Proposal]) -> dict[int, float]:
        rates = self._rates_at(node)
        probabilities: dict[int, float] = {}
        for token, kind, prior in proposals:
            if token < self._width:
                node.proposals.append((token, kind))
                probabilities[token] = max(
                    probabilities.get(token, 0), rates.probability(kind, prior)
                )
        left = 1.0  # Each was estimated alone. The likelier keep theirs, and the others give way.
        for token in sorted(probabilities, key=probabilities.__getitem__, reverse=True):
            probabilities[token] = min(probabilities[token], _MOST * left)
            left -= probabilities[token]
        return probabilities

    def _ask_model(self, model: DraftModel, trees: list[Tree], rate: float, price: float) -> None:
        """One draft pass for each level, while the expected gain is above its cost."""
        self._steps_without_model += 1
        asked: set[Node] = set()
        for _ in range(_MODEL_DEPTH):
            gains = {
                node: gain
                for tree in trees
                if len(tree.nodes) <= _MAX_DRAFTS
                for node in tree.nodes
                if node not in asked and (gain := self._gain(node) - price) > 0
            }
            wanted = {tree: [node for node in tree.nodes if node in gains] for tree in trees}
            wanted = {tree: nodes for tree, nodes in wanted.items() if nodes}
            if self._steps_without_model > _MODEL_RETRY:
                wanted = wanted or {trees[0]: trees[0].nodes[:1]}
            elif sum(gains.values()) <= rate * self._model_cost(model, list(wanted)):
                return
            self._steps_without_model = 0
            answers = model.propose(wanted)
            for tree, nodes in wanted.items():
                asked.update(nodes)
                for node in filter(answers.__contains__, nodes):
                    node.proposals.append((answers[node][0].token, "model"))
                    self._grow(tree, node, answers[node], price)

    def _gain(self, node: Node) -> float:
        """The probability that the draft model would add the right child here."""
        covered = sum(child.probability for child in node.children.values())
        return node.probability * self._rates_at(node).probability("model", _MODEL_PRIOR) - covered

    def _model_cost(self, model: DraftModel, trees: list[Tree]) -> float:
        """The time of one draft pass, in the units of the target's costs."""
        own, target = model.costs.unit_seconds, self.costs.unit_seconds
        if own is None or target is None or model.costs.passes < _MODEL_FIRST_PASSES:
            return 0.25
        return own / target * model.costs.cost(max(sum(len(tree.nodes) for tree in trees), 1))

    def _draw_samples(self, model: DraftModel, trees: list[Tree]) -> None:
        for depth, children in enumerate(_SAMPLED_CHILDREN):
            wanted = {t: [node for node in t.nodes if len(node.path) == depth] for t in trees}
            wanted = {tree: nodes for tree, nodes in wanted.items() if nodes}
            model.draw(wanted, children)
            for tree, nodes in wanted.items():
                with self._if_quick(tree):
                    for node in nodes:
                        for token in node.draft_sample.children if node.draft_sample else ():
                            tree.add(node, token, 1)


def _is_rejection_sampled(tree: Tree, sources: Collection[str]) -> bool:
    settings = tree.sequence.request.settings
    return bool("model" in sources and settings.rejection_sampling and settings.temperature)


def _cost_alone(tokens: float, costs: np.ndarray) -> float:
    """Of decoding so many known tokens: in one pass, or in one each."""
    return min(float(np.interp(tokens - 1, np.arange(len(costs)), costs)), tokens * costs[0])


def _prune(rates: dict[Tree, float], costs: np.ndarray, *, is_alone: bool) -> None:
    """Keep the number of drafts that saves most. `costs` has the pass's cost for each number."""
    savings = {
        node: node.probability / rate for tree, rate in rates.items() for node in tree.nodes[1:]
    }
    if savings:
        best = sorted(savings, key=savings.__getitem__, reverse=True)[: len(costs) - 1]
        saved = np.cumsum([0.0, *map(savings.__getitem__, best)])
        if is_alone:
            # Leaving out the end of a sure run costs a whole pass, whatever the usual rate.
            gains = np.cumsum([0, *(node.probability for node in best)])
            sure = sum(node.probability > _SURE_RUN for node in best)
            saved[sure:] += max(_cost_alone(gains[sure], costs) - saved[sure], 0)
        kept = set(best[: np.argmax(saved - costs[: len(saved)])])
        for tree in rates:
            tree.keep(kept)
