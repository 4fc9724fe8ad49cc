# An example: Alertmanager starts retraining, for a model with `trigger: manual`. Add a route for each model.
route:
  receiver: people
  group_by: [alertname, model]
  routes:
    - matchers: ['alertname="FairnessBreach"', 'model="loans"', 'metric="disparate_impact"']
      receiver: retrain-loans
      repeat_interval: 24h
      continue: true
    # Without this, an alert that matched above would reach nobody else.
    - receiver: people

# An exporter that cannot read its source explains the model's lesser alerts.
inhibit_rules:
  - source_matchers: ['alertname="FairnessRefreshFailing"']
    target_matchers: ['severity=~"warning|info"']
    equal: [cluster, namespace, job, model]

receivers:
  - name: people  # add e-mail, chat or paging here
  - name: retrain-loans
    webhook_configs:
      - url: http://fairness-exporter:19780/api/models/loans/retrain
        send_resolved: false
        http_config:
          authorization:
            credentials_file: /run/secrets/retrain-token
