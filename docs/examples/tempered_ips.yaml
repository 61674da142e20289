# Run from this directory, so that tempered_ips.py can be imported.
dataset: {path: ../../data/mq2008}
clicks: {sessions: 5000}
skyline: {method: ranksvm}
learners:
  naive: {model: linear, estimator: naive}
  ips: {model: linear, estimator: ips}
  tempered:
    model: linear
    estimator: "tempered_ips:estimate_tempered_ips"
    tune: {params.power: [0.5, 0.75, 1]}
