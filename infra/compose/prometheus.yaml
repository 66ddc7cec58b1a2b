global:
  scrape_interval: 15s
rule_files: [alerts.yaml]
scrape_configs:
  - job_name: baton
    # Each name has an address for every replica.
    dns_sd_configs:
      - names: [gateway, planner, executor, verifier, memory, inference, recorder]
        type: A
        port: 9464
