"""Tasks that go straight to an engine, through shared memory. Engines import `runner`, so this
imports nothing."""
