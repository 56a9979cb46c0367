"""The pass over one ATen graph: an inference graph, or the forward and backward passes together."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field

from torch.fx import Graph, Node

from autotune.torch.compile.builder import PROPOSAL, rewriting
from autotune.torch.compile.call import Varies
from autotune.torch.compile.concatenations import rejoin_splits, reuse_prefixes, save_only_wholes
from autotune.torch.compile.copies import keep_copies_of_changed_inputs, keep_returned_copies
from autotune.torch.compile.decompositions import Table, decompose_the_rest
from autotune.torch.compile.layout import follow_storage, propagate_layouts
from autotune.torch.compile.nodes import REPLACES, arguments, layer_name, operator_name, prune
from autotune.torch.compile.operators import LAUNCH
from autotune.torch.compile.placement import Candidate
from autotune.torch.compile.plugins import Match, Patterns
from autotune.torch.compile.rows import Row
from autotune.torch.compile.slices import follow_strides


@dataclass
class Rewriter:
    plugins: Sequence[Patterns]
    table: Table
    compiles: bool = True
    """Whether the graph is going to run, so that its kernels should start to compile."""
    rows: list[Row] = field(default_factory=list)

    def __call__(self, graph: Graph) -> None:
        with rewriting():
            keep_copies_of_changed_inputs(graph)
            verdicts = [x for match in self._matches(graph) for x in _place(*match)]
            graph.eliminate_dead_code()
            decompose_the_rest(graph, self.table)
            rejoin_splits(graph)
            graph.eliminate_dead_code()
            reuse_prefixes(graph)
            propagate_layouts(graph)
            keep_returned_copies(graph)
            save_only_wholes(graph)
            graph.eliminate_dead_code()
            for node in graph.nodes:
                follow_storage(node)
            # A launch's problem is settled only now, since it has its operands' strides.
            launches = set(_launches(graph))
            for name, op, verdict in verdicts:
                if isinstance(verdict, str):
                    self.rows.append(Row(name, op, verdict))
                elif verdict in launches:
                    self.rows.append(self._take(name, verdict))

    def _take(self, name: str, launch: Node) -> Row:
        candidate = Candidate.of(launch)
        assert isinstance(candidate, Candidate), candidate
        candidate.take(compiles=self.compiles)
        choice, fused = candidate.choice, launch.meta.pop(PROPOSAL).fused
        return Row(name, choice.op, choice.reason, fused, choice.config, choice.origin)

    def candidates(self, graph: Graph) -> list[Candidate]:
        """Every launch that the graph would have if none lost a race. The graph is not changed."""
        copy, found = Graph(), list[Candidate]()
        copy.output(copy.graph_copy(graph, {}))
        with rewriting():
            for _, match, candidates in self._matches(copy):
                if not isinstance(match, str):
                    found += candidates
                    _apply(match)
        return found

    def _matches(self, graph: Graph) -> Iterator[tuple[Node, Match, list[Candidate]]]:
        """A match's launches are erased afterwards, unless it has been applied."""
        graph.eliminate_dead_code()  # An unused result would end a chain.
        seen = set(_launches(graph))
        for node in list(graph.nodes):
            for match in self._matches_at(node):
                launches = [launch for launch in _launches(graph) if launch not in seen]
                seen.update(launches)
                found = [_candidate(launch) for launch in launches]
                reasons = [each for each in found if isinstance(each, str)]
                candidates = [each for each in found if isinstance(each, Candidate)]
                yield node, reasons[0] if reasons else match, candidates
                made = [] if isinstance(match, str) else list(match.values())
                prune([*(item for launch in launches for item in launch.users), *made])

    def _matches_at(self, node: Node) -> Iterator[Match]:
        for patterns in self.plugins:
            if node.users and (matcher := patterns.matchers.get(node.target)):
                try:
                    yield from matcher(node)
                except Varies as reason:
                    yield str(reason)
                    node.graph.eliminate_dead_code()


def _candidate(launch: Node) -> Candidate | str:
    if isinstance(dense := Candidate.of(launch), str):
        return dense
    follow_strides(launch)
    return Candidate.of(launch)


def _place(
    node: Node, match: Match, candidates: list[Candidate]
) -> Iterator[tuple[str, str, Node | str]]:
    """The layer's name and operator, with each of its launches or with why it stays."""
    name, op = layer_name(node), operator_name(node)
    if isinstance(match, str):
        yield name, op, match
    elif reasons := list(filter(None, (each.reason_to_stay for each in candidates))):
        yield name, op, reasons[0]
        for each in candidates:
            each.leave_to(node)
    else:
        yield from ((name, op, each.node) for each in candidates)
        _apply(match)


def _launches(graph: Graph) -> list[Node]:
    launches: list[Node] = graph.find_nodes(op="call_function", target=LAUNCH)
    return [launch for launch in launches if not arguments(launch)["menu"]]


def _apply(match: Mapping[Node, Node]) -> None:
    for old, new in match.items():
        # The graph keeps its traced strides until the layout pass changes all of them together.
        new.meta |= {"val": old.meta["val"], REPLACES: True}
        old.replace_all_uses_with(new)
    prune(match)
