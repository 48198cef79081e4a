global:
  scrape_interval: 5s
scrape_configs:
  - job_name: modsieve
    dns_sd_configs:  # one A record per worker replica
      - {names: [worker], type: A, port: 8080, refresh_interval: 10s}
