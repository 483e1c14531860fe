"""Where an engine's jobs run, and how their functions and values are loaded and encoded."""
