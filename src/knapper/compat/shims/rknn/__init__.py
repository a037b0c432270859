"""Stands in for the vendor's package, under `knapper script`."""
