# Add your `models` and `tools` here. Tool modules go beside this file.
data_dir: /var/lib/baton
nats:
  url: nats://nats:4222
  user: baton
  # As max_file_store in nats.conf.
  max_bytes: 10000000000
database:
  url: postgresql://baton@postgres:5432/baton
gateway:
  grpc: 0.0.0.0:50051
  http: 0.0.0.0:8080
workers:
  http: 0.0.0.0:9464
log:
  format: json
