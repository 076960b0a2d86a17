"""`fix`: split the runs, propose edits, race them, and prove the winner."""
