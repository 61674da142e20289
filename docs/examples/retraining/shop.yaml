clicks:
  log: logs/
  columns: {value: revenue}
  features: [text_score, rating, price, in_stock]
  segments: [device]
  test_days: 7
learners:
  default:
    monotone: {rating: increasing}
    tiers: [in_stock]
baselines:
  production: {model: production.txt}
