"""Getting records out of the agent's process: into a file, or to another machine."""
