# For compose.yaml. The demo's story takes minutes; for a real model, once a minute is enough.
global:
  scrape_interval: 2s
  evaluation_interval: 5s

rule_files:
  - rules.yml

scrape_configs:
  - job_name: fairness-exporter
    static_configs:
      - targets: ["demo:19780"]
