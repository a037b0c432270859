"""Keeps the catalogue of translations in step with the source: `python -m scripts.messages`."""
