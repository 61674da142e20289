# Each query is ranked and judged, and only then learned from.
dataset: {name: synthetic}
users: {count: 6000, tastes: shared}
protocol: {kind: online, adapt_queries: 50}
learners:
  default: {}
  adapted: {}
  tar_ranksvm: {}
  ra_ranksvm: {}
