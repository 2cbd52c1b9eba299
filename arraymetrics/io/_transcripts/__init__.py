"""Readers of references and hypotheses, whose texts are paired by line, by id or by file name."""
