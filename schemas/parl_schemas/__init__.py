"""What crosses a boundary: records, tool profiles, settings and topic names."""
