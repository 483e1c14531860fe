"""What any Python that runs jobs needs: an engine's, or a runtime's from 3.10 on."""
