# Replace the source and the model with what `fairness-exporter init` prints.
listen: 0.0.0.0:19780
state: sqlite:////var/lib/fairness-exporter/state.db
sources:
  warehouse:
    url: postgresql://fairness_monitor@db/lending
    password_file: /etc/fairness-secrets/db-password
models:
  loans:
    favorable: positive
    predictions: {table: predictions, time: created_at, prediction: approved}
    attributes: {sex: {}}
