"""Tests of what lies beside the package: launch/, examples, docs and published models."""
