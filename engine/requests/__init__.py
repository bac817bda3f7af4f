"""Requests, and the sequences that they are made of.

Samples, beams and scored options are one mechanism: sequences that are forked from a common one,
and so share its KV blocks and its matchers' state.
"""
