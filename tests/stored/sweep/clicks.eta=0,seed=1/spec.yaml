name: sweep
seed: 1
evaluation:
  metrics: [ndcg@10, map, mrr, err@10]
  convention:
    name: default
    gain: exponential
    ties: average
    empty: skip
    threshold: null
    unjudged: irrelevant
    discount: log2
    short_lists: score
    map_divisor: relevant
    recall_levels: reached
    top_grade: null
trec_files: false
dataset:
  name: synthetic
  path: null
  train: []
  valid: []
  test: []
  fold: 1
  folds: null
  test_fraction: 0.2
  valid_fraction: 0.2
  seed: 0
  allow_overlap: false
  columns:
    query: null
    label: null
    doc: null
    features: null
    ignore: []
  feature_names: null
  stand_in: false
  like: null
  queries: 20
  features: 4
  documents: 8
initial_ranker:
  method: ranksvm
  fraction: 0.01
  c: 1.0
  feature: null
  count: 1
clicks:
  model: pbm
  eta: 0.0
  curve: inverse_rank
  decay: 0.7
  relevance: graded
  threshold: null
  noise: 0.1
  trust: 0.65
  user: navigational
  persistence: 0.9
  return_rate: 0.6
  sessions: 500
  top_k: 10
  policy: fixed
  explore: 1.0
  temperature: 1.0
  lists: 50
  frequency: uniform
  zipf_exponent: 1.0
learners:
  svm:
    model: linear
    loss: hinge
    rounds: 200
    patience: 20
    c: 0.1
    estimator: intervention_aware
    propensity: known
    smoothing: null
    max_weight: auto
    unshown: unknown
skyline: null
