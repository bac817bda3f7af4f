"""The records that the core stores.

A `TokenTrie` is a vocabulary, and never changes. A `TableCache` holds the token tables that all
its grammars share. An `Arena` holds one grammar and all that has been computed about it. Its
records refer to each other by index, and are interned, so equal things have equal indices. An
array of records is indexed by those numbers; any other says what it is indexed by.
"""

from __future__ import annotations

from .toolchain.containers import Map, Slot
from .toolchain.language import I16, I32, U8, ByteSet, Record, Ref, Vec

# The first three expressions of every arena.
NOTHING = 0
EMPTY = 1
ANYTHING = 2

# Kinds of expression, and what their fields hold.
SET = 0  # one byte out of `first`
LITERAL = 1  # blob[low:high]
CAT = 2  # left, then right
ALT = 3  # any of members[low:high]
AND = 4  # all of members[low:high]
NOT = 5  # left
REPEAT = 6  # left, from low to high times
LOOK = 7  # the empty text, where all that follows matches left
CLOSED = 8  # left, with its lookaheads seeing the end of the text where it ends
MULTIPLE = 9  # digits that bring the remainder `low` to 0, modulo `high`
AUTOMATON_STATE = 10  # left is the union of its transitions and its exit
LAZY_LITERAL = 11  # the linked list of bytes `left`, without its first `low`
QUOTE = 12  # the rest of a span from the places members[low:high] + right; left is the whole quote

ROOT = 0  # the goal whose completion is the end of the text
DEAD = 0  # the state after a refused byte
FINISHED = 1  # the state after the end token
UNKNOWN_TEXT = -1  # stands for any text that has not been seen before
NO_BUDGET = 1 << 62


class Counter(Record):
    """Changed only by atomic instructions."""

    value: int


class Node(Record):
    """A trie node. Entries `begin` to `own_end` end here, and those up to `end` lie below."""

    child: I32  # the first; the others follow it, in the order of their bytes
    begin: I32
    own_end: I32
    end: I32
    flat_index: I32
    children: I16
    depth: I16
    height: I16
    characters: I16  # UTF-8 characters begun on the path from the root


class FlatNode(Record):
    """A trie node in preorder, with only what a walk of the whole trie reads."""

    node: I32
    token: I32  # its first, if it has one
    subtree_end: I32  # the first flat node that is not below it
    depth: I16
    label: U8
    tokens: U8  # how many end here: 0, 1, or SLOW_PATH


class Trie(Record):
    """Of whole tokens, or of their suffixes. An entry is one of those. Node 0 is the root."""

    nodes: Vec[Node]
    flat_nodes: Vec[FlatNode]
    labels: Vec[U8]  # by node: the byte that leads to it
    tokens: Vec[I32]  # by entry
    lengths: Vec[I16]  # by entry: the length of the suffix
    groups: Vec[int]  # by flat node, in a vocabulary's own trie: the byte groups below it
    characters: Vec[I16]  # by entry, in a vocabulary's own trie: the characters begun
    generation: int  # 0 for whole tokens, 1 for their suffixes, 2 for suffixes of those, ...


class TokenTrie(Record):
    trie: Trie
    names: Trie  # of the special tokens, but for the end tokens
    is_named: Vec[U8]  # by token: whether its bytes are a name
    blob: Vec[U8]  # the bytes of all tokens, by `offsets`
    offsets: Vec[I32]  # by token, and one more: where its bytes start in the blob
    end_tokens: Vec[I32]
    alphabet: ByteSet  # the bytes that occur in some token
    size: int
    words: int  # in a mask
    longest: int
    seed: int  # of every hash, so that no input can be made to collide
    lacks_byte_tokens: bool  # some byte of the alphabet is no token by itself
    drops_space: bool


class Exit(Record):
    """The tokens at and below `node` may leave an expression after `depth` bytes, by `byte`."""

    node: I32
    depth: I16
    count: I16  # of units read by then
    byte: U8


class Table(Record):
    """A token table: how one expression treats the tokens below one node. Immutable once cached."""

    dense: Vec[I32]  # by token >> 5: the mask of the tokens that stay inside, or else:
    sparse: Vec[I32]  # pairs of a word's index and its bits
    exits: Vec[Exit]
    subtree_exits: Vec[Exit]  # nodes with so many exits below that they get no exit trie
    unit_counts: Vec[U8]  # by token: the units that it needs, or else:
    counted_tokens: Vec[I32]  # for each token inside: token << 8 | units
    exit_bytes: ByteSet
    size: int  # the tokens that stay inside
    digest: int  # of those; 0 until it is first needed, which is the one change that is made
    exit_entries: int
    max_exit_count: int  # the largest count among the exits
    max_units: int
    max_remaining: int  # bytes that surely finish the expression after any token inside
    countable: bool  # a text splits into units in only one way


class TableCache(Record):
    token_trie: Ref[TokenTrie]
    lock: int
    index: Map  # addresses of tables and tries
    tables: Vec[int]  # the addresses that it owns, as is `tries`
    tries: Vec[int]
    bytes_held: int  # bytes


class Expr(Record):
    hash: int
    shape: int  # the hash, with the counts left out that no token can reach
    first: ByteSet  # the FIRST set, or a superset of it
    class_starts: ByteSet  # all bytes from one of these to the next have the same derivative
    left: I32
    right: I32
    low: I32
    high: I32
    min_length: I32  # a lower bound; UNBOUNDED once it is known to match nothing
    witness: I32  # the length of some text that it matches; UNBOUNDED until one is found
    max_length: I32  # an upper bound
    sole_derivative: I32  # with `one_first_byte`, once known
    stamp: I32
    depth: I16
    chain: U8  # the length of a chain of CATs, up to a cap
    kind: U8
    nullable: bool  # it matches the empty text at the end of the input
    may_end: bool  # it matches the empty text before some input
    has_lookahead: bool  # one that reaches past its end
    one_first_byte: bool
    infinite: bool  # it is known to match infinitely many texts
    loops: bool  # it can run on for many bytes
    counted: bool  # it holds a repeat with a bound
    wide_count: bool  # one of a wide unit
    nested_counts: bool  # one of a wide unit, inside another repeat
    wide: bool  # so many tokens may fit in it that a token table pays


class Symbol(Record):
    """A lexeme, a set of tokens or a rule."""

    cost: int  # of its shortest text
    required_cost: int  # of all the required members of an unordered list
    token_set: int  # for a set of several tokens, the address of their dense mask
    body: I32
    guard: I32  # what the text after the lexeme must match
    token: I32  # the first of a set of tokens; MISSING for the others
    last_token: I32
    token_limit: I32
    start: I32  # a rule's first position; MISSING for the others
    spare: I32  # extra bytes that a distinct value may need
    low: I32  # an unordered list's bounds, and its number of required members
    high: I32
    required: I32
    goal: I32  # the newest goal for it
    first_use: I32  # an edge
    role: U8
    compared: bool  # its text is an atom of a distinct value
    nullable: bool
    takes_specials: bool  # as their names, through classes too
    tangled: bool  # its tokens cross so many counts that it is not split into pieces
    shares_scope: bool  # it can add to the seen values of its caller


class Position(Record):
    """A state of a rule's graph. An unordered list has two: after an element, and a separator."""

    cost: int  # from here to the end of the rule
    rule: I32
    first_edge: I32
    first_arrival: I32
    last_item: I32  # in `row_items`, if it is there
    final: bool
    is_tail: bool  # final, with nothing more to read
    is_list: bool
    queued: bool


class Edge(Record):
    source: I32
    symbol: I32
    target: I32
    next_edge: I32  # the next with this source; each of these lists ends in 0
    next_arrival: I32  # the next with this target
    next_use: I32  # the next with this symbol
    stamp: I32
    part: U8  # in an unordered list


class Move(Record):
    """A transition from a position: read the symbol, if there is one, and go to the target."""

    symbol: I32
    target: I32
    list_state: I32


class Cell(Record):
    """A link of an interned list, newest first. Cell 0 is the empty list."""

    value: int
    previous: I32
    skip: I32  # MISSING, or the list before the unordered part that this cell sums up
    length: I32
    front: I32  # this list, cut to one more than `lazy_literals.eager_bytes`


class ListState(Record):
    """The parser's progress through an unordered list."""

    count: I32
    required: I32  # how many required members it has read
    used: I32  # a list of edges
    used_key: int  # a sum over them, so that the order of use makes no new list
    only_required: bool  # In a narrowed state, no other member may follow.


class SeenValues(Record):
    """What an item knows of the values that must be distinct. Index 0 is none."""

    digests: I32  # a list of the digests of the scope's values
    atoms: I32  # an expression for the compared texts in them; ANYTHING if one is unknown
    value: I32  # a list of the compared texts of the value being read
    duplicate_filter: I32  # the atoms that it may yet repeat; NOTHING once it is no duplicate
    capturing: bool  # a distinct value is being read


class Item(Record):
    position: I32
    list_state: I32
    origin: I32  # the goal that the end of the rule completes
    seen: I32
    sibling: I32  # of a waiter, the next of its goal or 0; in `row_items`, the last of its position


class Goal(Record):
    """A symbol that a row expects, with the items that wait for it."""

    distance: int  # from its end to the end of the text
    symbol: I32
    row: I32
    entry_values: I32  # the seen values that a rule starts with
    positions: I32  # a bit for each waiter's position, modulo 31
    first_waiter: I32
    next_same_rule: I32  # the row's goal for the same rule with other entry values
    next_row: I32  # once known
    duplicate_filter: I32
    stamp: I32
    verdict: U8  # whether seen values let the text be finished after it; 0 until known
    captures: bool  # the lexeme's bytes are kept, to compare with seen values
    always_viable: bool  # some waiter has no seen value that could block it


class Row(Record):
    """An Earley set, reduced to its goals."""

    begin: I32
    end: I32
    first_bytes: I32  # an expression with the bytes that may come next, once known
    items: I32  # that wait for its goals
    accepting: bool
    approximate: bool  # it was reached through UNKNOWN_TEXT
    ambiguous: bool  # one of its items dominated another


class Outcome(Record):
    """A guard that can be pending after `cost` bytes. Outcome 0 ends a list of them."""

    cost: int
    guard: I32
    next: I32


class Summary(Record):
    """The outcomes of one guard over the rest of a rule."""

    unguarded_cost: int  # the cost of the outcome ANYTHING
    outcomes: I32
    first_caller: I32
    abandoned: bool  # its search was stopped


class Fact(Record):
    """A summary reaches this position with this guard; in `callers`, once a callee has ended."""

    cost: int
    summary: I32
    position: I32
    list_state: I32
    guard: I32
    sibling: I32  # the next caller, or 0


class ParseHead(Record):
    """One way to lex the text: inside the lexeme of `goal`, or, if that is ROOT, before `row`."""

    row: I32
    goal: I32
    expr: I32  # what remains of the lexeme; before a row, the guard
    text: I32  # a list of the lexeme's bytes, where they are compared
    duplicate_filter: I32  # what remains of the atoms that start with them
    tokens_left: I32  # under a token limit; in `probes`, the lexemes left to search


class State(Record):
    distance: int  # bytes to the end. MISSING until known, as are the next five
    next_cost_bound: int  # no token leads to a state that costs more
    cost: int  # tokens in its completion
    max_next_cost: int  # the largest finite cost one token away, or a bound on it
    completion_token: I32  # the first of its completion
    mask: I32
    narrowed: I32  # a state with some of its ways on, whose completion it takes; else DEAD
    begin: I32  # in `heads`
    end: I32
    accepting: bool
    drops_space: bool  # at the start of a text, where the tokenizer drops a leading space
    approximate: bool  # it was reached through UNKNOWN_TEXT


class Mask(Record):
    """A dense mask in the table cache, or none, with some words replaced."""

    base: int  # the address of its words
    begin: I32  # in `patches`
    end: I32


class MaskBuilder(Record):
    """The mask being built: the union of `bases` and `words`."""

    words: Vec[I32]  # by token >> 5; all zero between masks
    touched: Vec[I32]  # the indices of the words that are not zero
    bases: Vec[int]  # addresses of dense masks
    recheck: Vec[I32]  # tokens to test one by one with `advance`
    recheck_if_allowed: Vec[int]  # pairs of an address of tokens, and their count
    visited: Map
    nesting: int
    wide_tables: int  # how many tables of whole tokens it has used
    widest_table: int  # the address of one that holds nearly all tokens, or 0
    retries: bool  # a lexeme has just been found tangled
    work_limit: int  # past it, token tables are not the way to this mask
    crossings: int  # how often it has gone on into a row, and how many tokens it rechecks
    distance_limit: int  # tokens that may lead further from the end of the text are left out
    slack: int  # bytes that the exclusions being ignored may add to a distance
    max_distance: int  # no allowed token leads further from the end of the text


class Visit(Record):
    """A node of a search: an expression or a state, and the path to it."""

    subject: I32
    parent: I32
    length: I32
    token: I32


class Fillers(Record):
    """Texts of items, each with its separator, that fill a long list (see `budget.long_lists`)."""

    begin: I32  # in `filler_texts`
    count: I32
    tokens: I32  # that any of them takes at most
    last_tokens: I32  # the same, without the separator
    separator_bytes: I32


class Arena(Record):
    table_cache: Ref[TableCache]
    token_trie: Ref[TokenTrie]
    start: int  # state
    last_stamp: int  # a stamp marks the records that one pass has seen
    memo: Map  # interned records and memoised results, under tagged hashes

    # The lock, and the meter of the search that holds it.
    lock: int
    turnstile: int  # a lock held while waiting for `lock`, so that its holder can't jump the queue
    waiting: Counter  # threads
    work: int  # of all searches so far
    work_at_start: int
    next_check: int
    turn: int
    input_bytes: int
    gil: int
    stop_reason: int
    charged_bytes: int  # the arena's size when the meter last looked
    weighed_at: int  # the value of `work` when `weighed_bytes` was set
    weighed_bytes: int
    report_above: int  # bytes. Past this, Python must be told how the arena has grown
    saw_full_cache: bool
    grown: bool

    # The lexer.
    exprs: Vec[Expr]
    members: Vec[I32]  # of unions and intersections, by `Expr.low` to `Expr.high`
    blob: Vec[U8]  # the bytes of literals, by `Expr.low` to `Expr.high`
    quote_distances: Vec[I32]  # by place in `blob`, in a source: the bytes to where a quote may end
    interned: Map  # expressions, by hash
    derivatives: Map  # by expression and byte class
    stack: Vec[I32]
    scratch_set: ByteSet
    alphabet: ByteSet  # the bytes that occur in some text, or more
    visits: Vec[Visit]
    frontier: Vec[Slot]  # a heap
    reached: Map  # by expression: its distance from the root of the search

    # The grammar.
    symbols: Vec[Symbol]
    positions: Vec[Position]
    edges: Vec[Edge]
    widest_list: int  # the most edges of an unordered list
    guarded: bool
    has_specials: bool
    has_token_limits: bool
    min_token_limit: int
    max_spare: int  # what avoiding seen values may add to a distance
    exact_costs: bool  # at first, costs only tell 0 from more
    measured_rows: int  # how many rows have `Goal.distance` filled in

    # The parser.
    cells: Vec[Cell]
    list_states: Vec[ListState]
    seen_values: Vec[SeenValues]
    waiters: Vec[Item]
    goals: Vec[Goal]
    rows: Vec[Row]
    row_items: Vec[Item]  # of the row being made
    agenda: Vec[I32]  # those that are still to be expanded
    moves: Vec[Move]
    agenda_seen: Map
    row_is_open: bool
    row_waiters: int  # the first waiter of the row being made
    row_begin: int  # the first goal of the row being made
    row_hash: int
    row_is_ambiguous: bool
    dominance: Map  # by pair of goals
    assumptions: Vec[int]  # its keys that hold only if the pair being checked does
    probes: Vec[ParseHead]
    probed: Map
    longest_value: int  # the most compared texts in any value seen

    # Guards. What the grammar alone decides is kept apart from `memo`, to stay in the CPU's cache.
    guard_memo: Map
    least_costs: Map  # of the facts and outcomes of the summaries being made
    goal_distances: Vec[Slot]  # a few for each goal: a guard, and the distance under it
    outcomes: Vec[Outcome]
    summaries: Vec[Summary]
    settled_summaries: int  # how many of them were there when the last search ended
    facts: Vec[Fact]
    open_facts: Vec[Slot]  # a heap of indices in `facts`
    callers: Vec[Fact]

    # States.
    heads: Vec[ParseHead]
    states: Vec[State]
    endings: Vec[ParseHead]  # lexemes that end at this byte; `expr` is the guard after them
    advances: Map  # by state and token
    one_byte: Vec[U8]
    forced_pair: ByteSet  # room for two bytes that may come next
    step_begin: int  # the first head after the byte being read
    step_stamp: int
    forgets_text: bool  # whether that step replaces new texts by UNKNOWN_TEXT
    spells_name: bool  # whether it reads a special token's name
    step_ambiguous: bool  # whether one of its heads is of an ambiguous row
    step_approximate: bool  # whether it has scanned such a text

    # Masks.
    masks: Vec[Mask]
    patches: Vec[I32]  # pairs of a word's index and its bits
    mask_index: Map  # masks by hash and by budget; states by shape
    builder: MaskBuilder
    specials: Vec[I32]  # special tokens being tried; empty between uses

    # Completions.
    path: Vec[Visit]  # the states and tokens of the completion being built
    fillers: Vec[Fillers]
    filler_texts: Vec[Slot]  # where each begins and ends in `blob`
    has_long_lists: bool
    is_tight: bool  # it serves budgets that the usual completion does not fit
    trie_steps: int
    best_token: int
    best_length: int
