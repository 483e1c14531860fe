"""The messages of proto/treadle/v1. `make proto` generates the modules here."""
