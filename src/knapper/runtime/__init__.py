"""The binding to the native library."""
