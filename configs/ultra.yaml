# ULTRA's protocol: Ai's curve, the top 10, and an MLP 512-256-128.
# docs/baselines.md lists where it differs from ULTRA's own code.
name: ultra
dataset: {name: yahoo, stand_in: true, like: yahoo, queries: 2000}
initial_ranker: {fraction: 0.01}
clicks: {model: pbm, curve: ai, eta: 1.0, relevance: graded, noise: 0.1, top_k: 10, sessions: 2560000}
learners:
  naive: {model: mlp, hidden: [512, 256, 128], loss: softmax, estimator: naive}
  ipw: {model: mlp, hidden: [512, 256, 128], loss: softmax, estimator: ips}
  dla: {model: mlp, hidden: [512, 256, 128], estimator: dla}
  regression_em: {model: mlp, hidden: [512, 256, 128], estimator: regression_em}
  pairwise: {model: mlp, hidden: [512, 256, 128], estimator: pairwise_debiasing}
skyline: {model: mlp, hidden: [512, 256, 128], loss: softmax}
evaluation: {metrics: [ndcg@10, ndcg@5, ndcg@3, ndcg@1, err@10]}
