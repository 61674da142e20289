# A real click log: Expedia's hotel searches (ICDM 2013). docs/click-logs.md walks through it.
name: expedia
clicks:
  log: [data/expedia/train_df.csv, data/expedia/eval_df.csv, data/expedia/test_df.csv]
  columns:
    query: srch_id
    doc: prop_id
    position: position
    click: click_bool
    time: date_time
    randomised: random_bool
  # Never booking_bool or gross_bookings_usd, which are recorded after the click.
  features:
    - prop_starrating
    - prop_review_score
    - prop_brand_bool
    - prop_location_score1
    - prop_location_score2
    - prop_log_historical_price
    - price_usd
    - promotion_flag
    - srch_query_affinity_score
    - orig_destination_distance
  split: time
learners:
  default: {propensity: randomisation, smoothing: power_law}
