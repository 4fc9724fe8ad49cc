# An example: people are told once of each disparity, and Alertmanager starts retraining for a model with
# `trigger: manual`. Add a retraining route for each such model.
route:
  receiver: people
  group_by: [alertname, model]
  routes:
    # The target's breach is a related one if the same disparity was confirmed on another metric first.
    - matchers: ['alertname=~"FairnessBreach|FairnessRelatedBreach"', 'model="loans"', 'metric="disparate_impact"']
      receiver: retrain-loans
      group_by: [model]
      repeat_interval: 24h
      continue: true
    # FairnessBreach has already told people of this disparity.
    - matchers: ['alertname="FairnessRelatedBreach"']
      receiver: nobody
    # Without this, an alert that matched above would reach nobody else.
    - receiver: people

# An exporter that cannot read its source explains the model's lesser alerts. It does not explain a breach.
inhibit_rules:
  - source_matchers: ['alertname="FairnessRefreshFailing"']
    target_matchers: ['severity=~"warning|info"', 'alertname!="FairnessRelatedBreach"']
    equal: [cluster, namespace, job, model]

receivers:
  - name: people  # add e-mail, chat or paging here
  - name: nobody
  - name: retrain-loans
    webhook_configs:
      - url: http://fairness-exporter:19780/api/models/loans/retrain
        send_resolved: false
        http_config:
          authorization:
            credentials_file: /run/secrets/retrain-token
