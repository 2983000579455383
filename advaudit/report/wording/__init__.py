"""What the renderers say, as plain text that each of them still has to escape."""
