# One global ranker, adapted to each simulated user from at most ten queries. It needs no download.
dataset: {name: synthetic}
users: {count: 6000, tastes: shared}
clicks: {model: pbm, eta: 1.0, noise: 0.1, top_k: 10}
protocol: {kind: batch, adapt_queries: 10}
learners:
  default: {}
  adapted: {}
  tar_ranksvm: {}
  ra_ranksvm: {}
  pooled: {}
