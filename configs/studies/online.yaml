# Online or counterfactual learning: which gives the better ranker, and what do users see meanwhile?
# The data is synthetic. For real data: make study-online DATA=data/MQ2008 FOLDS=5
dataset: {name: synthetic}
clicks: {model: pbm, eta: 1}
online_learning: {}
learners: # None is told the position bias.
  counterfactual: {deployments: 0, propensity: estimated}
  redeployed: {deployments: 3, propensity: estimated}
  pdgd: {method: pdgd}
  default: {propensity: estimated}
sweep:
  clicks.sessions: [1e3, 1e4, 1e5, 1e6]
  seeds: 5
