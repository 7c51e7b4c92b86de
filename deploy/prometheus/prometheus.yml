# Scrapes the services that targets.json lists. `parl up` writes that file; see docs/reference/metrics.md.
# Paths are relative to this file.

global:
  scrape_interval: 15s
  evaluation_interval: 15s

rule_files: [alerts.yml]

scrape_configs:
  - job_name: parl
    file_sd_configs:
      - files: [targets.json]
