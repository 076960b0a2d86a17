"""What the model APIs say: their messages, replies and streams, and translation between them. No I/O."""
