# Real clicks from Sogou's web search, tested on expert labels. docs/data.md describes the data.
# Add it with `ltr data add tiangong-ultr DIRECTORY`.
name: tiangong_ultr
dataset: {name: tiangong-ultr}
learners:
  ips: {method: ranknet, estimator: ips}
  default: {}
