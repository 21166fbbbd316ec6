"""Readers and writers of the graph, one folder a format."""
