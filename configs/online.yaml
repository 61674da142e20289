# Online learning to rank on synthetic data: each learner serves the sessions that it learns from.
name: online
dataset: {name: synthetic}
clicks: {model: pbm, sessions: 1e4}
online_learning: {start: initial}
learners:
  pdgd: {method: pdgd}
  dbgd: {method: dbgd}
  mgd: {method: mgd}
  redeployed: {method: ranksvm, estimator: ips, deployments: 3}
  default: {propensity: estimated}
