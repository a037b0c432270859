"""The workbench (docs/start/workbench.md): a local page on Knapper's API."""
