# GPU machines on AWS, without Kubernetes: `ray up cluster/gpu-vms.yaml`. Replace each CHANGE-ME.
cluster_name: repsnet
auth_mode: token  # `ray up` makes a token on your machine and copies it to the nodes
max_workers: 8
idle_timeout_minutes: 10

provider:
  type: aws
  region: us-east-1
  use_internal_ips: true  # no public addresses; launch from inside the network
  cache_stopped_nodes: false  # a stopped node's disk would keep patients' data

auth:
  ssh_user: ubuntu  # it must be user 1000, as in the image, or Ray cannot read its token

docker:
  container_name: repsnet
  image: CHANGE-ME/repsnet:gpu  # built from cluster/Dockerfile with GPU=1
  worker_run_options: [--gpus=all, --ulimit=memlock=-1]

head_node_type: head
available_node_types:
  head:
    resources: {CPU: 0}  # it runs the jobs' drivers, and none of their workers
    node_config:
      <<: &machine
        ImageId: CHANGE-ME  # Ubuntu with Docker, NVIDIA's driver and its container toolkit
        SubnetIds: [CHANGE-ME]
        SecurityGroupIds: [CHANGE-ME]  # all traffic among its members, and SSH from you
        BlockDeviceMappings:
          - DeviceName: /dev/sda1
            Ebs: {VolumeSize: 500, VolumeType: gp3, Encrypted: true}
      InstanceType: m6i.2xlarge
      IamInstanceProfile: {Name: CHANGE-ME}  # may use the bucket, and start and end workers
  gpu:
    min_workers: 0
    max_workers: 8
    resources: {CPU: 48, GPU: 4}
    node_config:
      <<: *machine
      InstanceType: g5.12xlarge
      IamInstanceProfile: {Name: CHANGE-ME}  # may use the bucket

# The image has everything. Left out, these would install Ray's nightly build.
setup_commands: []
head_setup_commands: []
worker_setup_commands: []

# The job port stays on loopback: `ray dashboard cluster/gpu-vms.yaml` reaches it through SSH.
head_start_ray_commands:
  - ray stop
  - >-
    ulimit -n 65536; ray start --head --port=6379 --dashboard-host=127.0.0.1
    --autoscaling-config=~/ray_bootstrap_config.yaml
worker_start_ray_commands:
  - ray stop
  - ulimit -n 65536; ray start --address=$RAY_HEAD_IP:6379
