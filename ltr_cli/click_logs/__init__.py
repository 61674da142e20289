"""Real logs: impressions, pages and events in, a `ClickLog` out."""
