# For `ray up`: an on-demand head, and spot GPU workers that exist only while a pipeline needs
# them. Deploy access.yaml first, then fill in every REPLACE_ word: see docs/deployment.md.
cluster_name: aurora
auth_mode: token
max_workers: 8
idle_timeout_minutes: 5

provider:
  type: aws
  region: REPLACE_REGION
  use_internal_ips: true
  cache_stopped_nodes: false

auth:
  ssh_user: ubuntu

docker:
  image: REPLACE_REGISTRY/aurora:cuda
  container_name: aurora
  run_options:
    - --ulimit nofile=65536:65536
    - --env AWS_DEFAULT_REGION=REPLACE_REGION
  head_run_options:
    - --env RAY_ADDRESS=127.0.0.1:6379
    # What the cluster can grow to, which Ray does not tell. Keep it in step with `gpu` below.
    - --env AURORA_NODES=8x8cpu+1gpu
    - --env AURORA_STORAGE=s3://REPLACE_BUCKET/aurora/storage
  worker_run_options:
    - --gpus all

head_node_type: head
available_node_types:
  head:
    resources: {CPU: 0}
    # Left to itself, Ray would open SSH to the world and give the head all of EC2 and S3.
    node_config:
      <<: &machine
        ImageId: REPLACE_AMI
        SubnetIds: [REPLACE_SUBNET]
        SecurityGroupIds: [REPLACE_SECURITY_GROUP]
        MetadataOptions: {HttpTokens: required}
        BlockDeviceMappings:
          - DeviceName: /dev/sda1
            Ebs: {VolumeSize: 200, VolumeType: gp3, Encrypted: true}
      InstanceType: m6i.xlarge
      IamInstanceProfile: {Name: aurora-head}
  gpu:
    min_workers: 0
    max_workers: 8
    resources: {CPU: 8, GPU: 1}
    node_config:
      <<: *machine
      InstanceType: g6.2xlarge
      IamInstanceProfile: {Name: aurora-worker}
      InstanceMarketOptions: {MarketType: spot}

initialization_commands:
  - >-
    aws ecr get-login-password --region REPLACE_REGION
    | docker login --username AWS --password-stdin REPLACE_REGISTRY

# The image has everything; Ray's default commands would install packages over it.
setup_commands: []
head_setup_commands: []
worker_setup_commands: []

head_start_ray_commands:
  - ray stop
  # `ray up` overrides the image's setting for usage statistics with the laptop's.
  - >-
    ray start --head --port=6379 --disable-usage-stats
    --autoscaling-config=~/ray_bootstrap_config.yaml
worker_start_ray_commands:
  - ray stop
  - ray start --address=$RAY_HEAD_IP:6379
