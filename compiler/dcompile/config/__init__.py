"""From files and overrides to a validated `Job`, keeping the position of every value."""
