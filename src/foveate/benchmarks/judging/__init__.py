"""Scores from a language model behind an OpenAI-compatible endpoint. docs/judge.md describes these names."""

from foveate.benchmarks.judging.interface import JudgedBenchmark

__all__ = ["JudgedBenchmark"]
