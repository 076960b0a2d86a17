"""What Runback writes down: records, the runs that they make, and their prices. No I/O."""
