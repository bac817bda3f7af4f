"""`precompute` changes no mask, and leaves a usual text nothing to work out."""

import json

from constrain import JsonSchema
from constrain.runtime.grammar import Grammar
from tests.constrain.core.random_cases import assert_same_masks, random_cases
from tests.support import allowed_tokens, seeds


@seeds(40, 2000)
def test_the_masks_are_the_same_when_they_are_worked_out_ahead(seeds):
    for rng, constraint, vocabulary, _ in random_cases(seeds):
        early, late = Grammar(constraint, vocabulary), Grammar(constraint, vocabulary)
        early.precompute()
        assert_same_masks(early.matcher(), late.matcher(), 8, rng)


def test_a_usual_record_then_needs_no_new_mask(llama3):
    def new_bytes(grammar):
        matcher = grammar.matcher()
        before = matcher._arena.size
        for token in llama3.encode(json.dumps(dict.fromkeys(fields, "some words"))):
            assert token in allowed_tokens(matcher) and matcher.accept(token)
        return matcher._arena.size - before

    fields = {f"field_number_{index}": {"type": "string"} for index in range(20)}
    record = {"type": "object", "properties": fields, "required": [*fields]}
    schema = JsonSchema(record, additional_properties=False)
    early = Grammar(schema, llama3)
    early.precompute(seconds=1)
    assert 10 * new_bytes(early) < new_bytes(Grammar(schema, llama3))
