"""The experiment of "Auto-Demo Prompting" (Feng, Hong and Zhang 2024), on any model."""

from autodemo.evaluation.paper.experiment import replicate

__all__ = ["replicate"]
