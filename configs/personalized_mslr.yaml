# The study of personalized.yaml, with simulated users over a directory of MSLR-WEB queries.
dataset: {path: data/mslr-sample, feature_names: mslr}
users: {count: 6000, tastes: shared}
protocol: {adapt_queries: 10}
learners:
  default: {}
  adapted: {}
  name_groups: {grouping: name}
  tar_ranksvm: {}
  ra_ranksvm: {}
  pooled: {}
