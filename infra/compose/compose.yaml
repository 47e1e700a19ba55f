# Ray, MLflow on PostgreSQL, and S3 on one Docker host. From the repository's root:
#   python3 -m infra.credentials infra/compose/.env
#   docker compose -f infra/compose/compose.yaml up --build --wait
name: aurora

x-aurora: &aurora
  image: aurora:compose
  pull_policy: never
  init: true
  restart: unless-stopped

x-s3: &s3-variables
  AWS_ACCESS_KEY_ID: ${AWS_ACCESS_KEY_ID:?run python3 -m infra.credentials infra/compose/.env}
  AWS_SECRET_ACCESS_KEY: ${AWS_SECRET_ACCESS_KEY:?}
  AWS_ENDPOINT_URL: http://s3:8333
  AWS_DEFAULT_REGION: us-east-1
  AWS_EC2_METADATA_DISABLED: "true"

x-ray: &ray-variables
  RAY_AUTH_MODE: token
  RAY_AUTH_TOKEN: ${RAY_AUTH_TOKEN:?}

x-mlflow: &mlflow-variables
  MLFLOW_TRACKING_USERNAME: admin
  MLFLOW_TRACKING_PASSWORD: ${MLFLOW_TRACKING_PASSWORD:?}

services:
  # The pipeline runs in this container, the only one of Ray's that needs MLflow or the project.
  ray-head:
    <<: *aurora
    build:
      context: ../..
      dockerfile: infra/Dockerfile
      args:
        TORCH_INDEX: ${TORCH_INDEX:-}
    command: ray start --head --block --port=6379 --num-cpus=0 --dashboard-host=0.0.0.0
    environment:
      <<: [*s3-variables, *ray-variables, *mlflow-variables]
      RAY_ADDRESS: ray-head:6379
      AURORA_NODES: ${WORKERS:-2}x${WORKER_CPUS:-1}cpu
      AURORA_STORAGE: s3://aurora/storage
      MLFLOW_TRACKING_URI: http://mlflow:5000
    ports: ["127.0.0.1:8265:8265"]
    shm_size: 2gb
    stop_grace_period: 45s
    volumes: ["projects:/home/aurora/projects"]
    healthcheck:
      test: [CMD, bash, -c, "</dev/tcp/ray-head/6379"]
      interval: 5s
      start_period: 2m
    depends_on:
      bucket: {condition: service_completed_successfully}

  ray-worker:
    <<: *aurora
    command: ray start --block --address=ray-head:6379 --num-cpus=${WORKER_CPUS:-1}
    environment:
      <<: [*s3-variables, *ray-variables]
    shm_size: 2gb
    stop_grace_period: 45s
    deploy:
      replicas: ${WORKERS:-2}
    depends_on:
      ray-head: {condition: service_healthy}

  mlflow:
    <<: *aurora
    command:
      - sh
      - /services/mlflow.sh
      - --host=0.0.0.0
      - --port=5000
      - --allowed-hosts=mlflow:5000,localhost:5000,127.0.0.1:5000
    environment:
      <<: [*s3-variables, *mlflow-variables]
      MLFLOW_FLASK_SERVER_SECRET_KEY: ${MLFLOW_FLASK_SERVER_SECRET_KEY:?}
      PGHOST: postgres
      PGUSER: mlflow
      PGPASSWORD: ${PGPASSWORD:?}
    ports: ["127.0.0.1:5000:5000"]
    networks: [default, database]
    volumes: ["../services:/services:ro"]
    healthcheck:
      test: wget --quiet --output-document=- http://127.0.0.1:5000/health
      interval: 5s
      start_period: 3m
    depends_on:
      postgres: {condition: service_healthy}
      bucket: {condition: service_completed_successfully}

  postgres:
    image: postgres:15
    restart: unless-stopped
    environment:
      POSTGRES_USER: mlflow
      POSTGRES_PASSWORD: ${PGPASSWORD:?}
    networks: [database]
    volumes: ["postgres:/var/lib/postgresql/data"]
    healthcheck:
      test: pg_isready --host=127.0.0.1 --username=mlflow
      interval: 5s
      start_period: 1m

  s3:
    image: chrislusf/seaweedfs:4.18
    restart: unless-stopped
    # Only the gateway listens beyond the container's own loopback.
    entrypoint: [sh, /services/s3.sh, /data, -s3.ip.bind=0.0.0.0]
    environment:
      <<: *s3-variables
      S3_SIGNING_KEY: ${S3_SIGNING_KEY:?}
    ports: ["127.0.0.1:8333:8333"]
    volumes: ["../services:/services:ro", "s3:/data"]

  bucket:
    <<: *aurora
    restart: "no"
    command: [timeout, "120", sh, -c, "until python /services/bucket.py; do sleep 2; done"]
    environment: *s3-variables
    volumes: ["../services:/services:ro"]
    depends_on: [s3]

networks:
  database: {internal: true}

volumes:
  postgres:
  projects:
  s3:
