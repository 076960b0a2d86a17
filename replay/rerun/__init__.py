"""Running the user's own program against a recording, in place of Runback's loop."""
