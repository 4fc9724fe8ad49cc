# For /etc/fairness-exporter/. Replace the source and the model with what `fairness-exporter init` prints.
state: sqlite:///${STATE_DIRECTORY}/state.db
sources:
  warehouse:
    url: postgresql://fairness_monitor@db/lending
    password_file: ${CREDENTIALS_DIRECTORY}/db-password
models:
  loans:
    favorable: positive
    predictions: {table: predictions, time: created_at, prediction: approved}
    attributes: {sex: {}}
