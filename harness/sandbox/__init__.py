"""Runs model-written code in a confined process. docs/reference/sandbox.md says what it covers and what it does not.

    trainer ─► grading worker (holds the expected outputs) ─► nursery ─► one fork per program

The nursery is a fresh interpreter that never holds a secret, so its forks inherit none.
"""
