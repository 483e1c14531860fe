"""`treadle doctor`: finds what keeps jobs from running well, and says what to do."""
