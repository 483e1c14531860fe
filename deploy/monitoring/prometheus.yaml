# The daemon leaves these two files in its --scrape-dir. The key cannot run code, as the token can.
global:
  scrape_interval: 5s

scrape_configs:
  - job_name: treadle
    scheme: https
    authorization:
      credentials_file: /var/lib/treadle-scrape/key
    tls_config:
      ca_file: /var/lib/treadle-scrape/cert.pem
    static_configs:
      - targets: ["treadle:7312"]
