"""Measures, reports and studies."""
