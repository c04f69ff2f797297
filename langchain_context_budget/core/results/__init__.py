"""What a tool's result holds, going by its structure.

In: the text of a result.
Out: its outline for a row and, if it has structure, a digest.
"""
