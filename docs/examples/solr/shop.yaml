clicks:
  log: ubi_queries.jsonl
  events: ubi_events.jsonl
dataset:
  train: feature_log.jsonl
