"""Datasets and pictures."""
