"""The workers' activity, drawn in text."""
