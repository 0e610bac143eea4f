"""The compile wrapper: a launcher in front of each compile, which sees the real command and the real inputs.

    build tool -> wrapper -> [ccache | sccache] -> compiler

It makes the dependency file complete, makes a cache hit correct, applies a tuning record if that still holds, and
leaves a record beside the object. It starts once for each source, so its modules import little, and their
classes are named tuples: `dataclasses` is slow to load.
"""
