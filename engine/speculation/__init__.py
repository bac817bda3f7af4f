"""Drafts: guesses at the next tokens, which one pass then checks all at once.

Nothing here decides what is written, with the exception of rejection sampling, which a request has
to ask for. A poor guess only costs time.
"""
