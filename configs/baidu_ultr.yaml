# Real clicks from Baidu's web search, tested on expert labels. docs/data.md describes the data.
# Add it with `ltr data add baidu-ultr DIRECTORY`.
name: baidu_ultr
dataset: {name: baidu-ultr}
learners:
  ips: {method: ranknet, estimator: ips}
  default: {}
