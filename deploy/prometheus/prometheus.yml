global:
  scrape_interval: 15s

rule_files:
  - rules.yaml

scrape_configs:
  # Each worker is a target of its own. Through a load balancer, their counters would pass for one that keeps resetting.
  - job_name: divmon
    dns_sd_configs:
      - names: [worker]
        type: A
        port: 9464
        refresh_interval: 10s
