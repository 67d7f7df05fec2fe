"""Measuring a task on a model: metrics, comparisons, tuning, the report and the paper's experiment."""
