state: sqlite:///state.db
sources:
  files:
    url: duckdb://
models:
  loans:
    favorable: positive
    predictions:
      table: predictions.csv.gz
      id: id
      time: created_at
      prediction: approved
      score: score
      version: version
      decision: decision
      sample_rate: sample_rate
    outcomes:
      table: outcomes.csv.gz
      id: prediction_id
      label: status
      favorable: [repaid]
      unfavorable: [defaulted]
      inserted_at: inserted_at
      matures_after: 2d
    attributes:
      sex:
        map: {f: female, m: male}
        reference: male
        population: {female: 0.5, male: 0.5}
      age:
        bins: [30, 55]
    intersections: [[sex, age]]
    control: product
    features:
      income: {}
      area: {}
    baseline: {since: 2026-05-26, until: 2026-06-01}
    windows: [7d, 14d]
    bucket: 6h
    rules:
      - {metric: disparate_impact, min: 0.8, attributes: [sex]}
      - {metric: demographic_parity_gap, max: 0.2, attributes: [age], window: 7d}
      - {metric: accuracy_gap, max: 0.3, attributes: [sex], confirm: false}
  fraud:
    favorable: negative
    predictions:
      table: predictions.csv.gz
      id: id
      time: created_at
      score: risk
      threshold: 0.8
    outcomes:
      query: SELECT prediction_id FROM 'outcomes.csv.gz' WHERE status = 'defaulted'
      id: prediction_id
      absent_means: favorable
      observed_when: always
      matures_after: 2d
    attributes: [sex]
    split_by: customer
    windows: [14d]
    bucket: 1d
  price:
    task: regression
    favorable: negative
    predictions: {table: predictions.csv.gz, time: created_at, prediction: quote}
    outcomes: {label: cost, matures_after: 0s}
    attributes:
      senior: {sql: age >= 55}
    windows: [14d]
    bucket: 1d
  routing:
    task: multiclass
    predictions: {table: predictions.csv.gz, time: created_at, prediction: queue, where: "product = 'car'"}
    outcomes: {label: right_queue, matures_after: 0s}
    attributes:
      gender: {column: sex}
    windows: [14d]
    bucket: 1d
  credit:
    favorable: positive
    predictions: {table: predictions.csv.gz, id: id, time: created_at, prediction: offered}
    outcomes: {label: creditworthy, favorable: [1], matures_after: 0s}
    attributes: [sex]
    windows: [30d]
    bucket: 1d
    rules:
      - {metric: disparate_impact, min: 0.8}
    retrain:
      features: [income, area]
      max_accuracy_loss: 0.1
