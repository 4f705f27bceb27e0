# Ray's cluster launcher on AWS: a small head that stays, and spot GPU workers while there is work.
# Replace REGISTRY/confshape:TAG, FILE_SYSTEM_ID and AMI_ID, then:
#
#   ray up cluster/aws.yaml
#   ray dashboard cluster/aws.yaml     # a tunnel to port 8265
#   confshape run SWEEP.yaml --address http://127.0.0.1:8265
cluster_name: confshape
# `ray up` copies ~/.ray/auth_token to the nodes, and makes it first if need be.
auth_mode: token
max_workers: 8
idle_timeout_minutes: 5

provider:
  type: aws
  region: us-west-2
  # Spot instances cannot be stopped and kept.
  cache_stopped_nodes: false
auth:
  ssh_user: ubuntu

docker:
  image: REGISTRY/confshape:TAG
  container_name: confshape
  run_options: ["--ulimit nofile=65536:65536"]
  # Ray's own detection adds only NVIDIA's runtime, which exposes no GPU to an image that does not ask for one.
  worker_run_options: ["--gpus all"]
  head_run_options: ["--volume /mnt/confshape/home:/var/lib/confshape"]

head_node_type: head
available_node_types:
  head:
    # The driver and MLflow get the head to themselves.
    resources: {CPU: 0}
    node_config:
      InstanceType: m6i.xlarge
      # A current Ubuntu "Deep Learning Base" image. Ray's default is Ubuntu 18.04, whose GPU driver is old.
      ImageId: &image AMI_ID
      BlockDeviceMappings: &disk
        - DeviceName: /dev/sda1
          Ebs: {VolumeSize: 200, VolumeType: gp3}
  gpu:
    min_workers: 0
    max_workers: 8
    resources: {CPU: 4, GPU: 1, "accelerator_type:A10G": 1}
    node_config:
      InstanceType: g5.xlarge
      ImageId: *image
      InstanceMarketOptions: {MarketType: spot}
      BlockDeviceMappings: *disk

# The home lies on EFS, which outlives the head. Its mount targets must admit NFS from the cluster's security group.
initialization_commands:
  - command -v mount.nfs4 || (sudo apt-get update && sudo apt-get install --yes nfs-common)
  - sudo mkdir -p /mnt/confshape
  - mountpoint -q /mnt/confshape || sudo mount -t nfs4 -o nfsvers=4.1,hard FILE_SYSTEM_ID.efs.us-west-2.amazonaws.com:/ /mnt/confshape
  - sudo install --directory --owner=1000 /mnt/confshape/home

# The image holds everything. Left out, these would take Ray's defaults, which install packages.
setup_commands: []
head_setup_commands: []
worker_setup_commands: []

head_start_ray_commands:
  - ray stop
  # Variables in ~/environment, such as MLflow's, reach every sweep's driver. Put it there with `file_mounts`.
  - >-
    if [ -f ~/environment ]; then set -a; . ~/environment; set +a; fi;
    RAY_enable_autoscaler_v2=1 RAY_USAGE_STATS_REPORT_URL=disabled
    ray start --head --port=6379 --dashboard-host=127.0.0.1
    --autoscaling-config=~/ray_bootstrap_config.yaml --disable-usage-stats
worker_start_ray_commands:
  - ray stop
  - ray start --address=$RAY_HEAD_IP:6379 --disable-usage-stats
