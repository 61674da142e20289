# Position-biased clicks on LETOR 4.0's MQ2008. Add it with `ltr data add mq2008 DIRECTORY`.
name: mq2008_pbm
dataset: {name: mq2008, fold: 1}
initial_ranker: {fraction: 0.01}
clicks: {model: pbm, eta: 1.0, noise: 0.1, top_k: 10, sessions: 20000}
learners:
  naive: {method: ranknet, model: linear, estimator: naive}
  ips: {method: ranknet, model: linear, estimator: ips}
  default: {propensity: estimated}
