# The study of personalized.yaml, with simulated users over LETOR 4.0's MQ2008.
dataset: {name: mq2008, feature_names: letor4}
users: {count: 6000, tastes: shared}
protocol: {adapt_queries: 10}
learners:
  default: {}
  adapted: {}
  name_groups: {grouping: name}
  tar_ranksvm: {}
  ra_ranksvm: {}
  pooled: {}
