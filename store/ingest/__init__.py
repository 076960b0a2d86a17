"""From arriving records to rows. It is the same for every database."""
