# An autoscaling cluster on AWS: a small head that stays, and spot GPU workers that come and go.
# It is checked only against Ray's schema and moto, and has never run on real AWS.
# Fill in the lines marked <--, `pip install boto3`, and run `ray up` from the repository's top.
cluster_name: captune-aws
max_workers: 4
idle_timeout_minutes: 5

provider:
  type: aws
  region: us-west-2
  cache_stopped_nodes: false # Ray's default keeps stopped machines, and their disks are billed.

auth:
  ssh_user: ubuntu

auth_mode: token

available_node_types:
  head:
    resources: {CPU: 0} # It drives the search and keeps the run, but trains nothing.
    max_workers: 0
    node_config: &machine
      InstanceType: m6i.xlarge
      # An image with NVIDIA's driver and Python's venv, such as a Deep Learning Base AMI
      # on Ubuntu 24.04. Ray's default is too old.
      ImageId: YOUR_IMAGE # <--
      # A group that lets in SSH from your address, and anything from its own members. The group
      # that Ray would make opens SSH to the world.
      SecurityGroupIds: [YOUR_SECURITY_GROUP] # <--
      BlockDeviceMappings:
        - {DeviceName: /dev/sda1, Ebs: {VolumeSize: 150, VolumeType: gp3}}
  gpu_worker:
    resources: {CPU: 4, GPU: 1} # Up to four trials share the GPU, with a core each.
    min_workers: 0
    max_workers: 4
    node_config:
      <<: *machine
      InstanceType: g5.xlarge
      InstanceMarketOptions: {MarketType: spot}

head_node_type: head

file_mounts:
  ~/captune/pyproject.toml: pyproject.toml
  ~/captune/constraints.txt: constraints.txt

setup_commands:
  # Ray needs the same Python on every node, to the patch. uv finds this one, or downloads it. A
  # venv that was made with any other is replaced.
  - >-
    cd ~/captune && version=3.11.7 &&
    if ! { test -e venv/pinned && venv/bin/python --version | grep -Fqx "Python $version"; }; then
    python3 -m venv --clear uv && uv/bin/pip install --quiet uv --constraint constraints.txt &&
    uv/bin/uv run --no-project --python $version python -m venv --clear venv && touch venv/pinned;
    fi &&
    venv/bin/python -c 'import tomllib;
    project = tomllib.load(open("pyproject.toml", "rb"))["project"];
    print(*project["dependencies"], *project.get("optional-dependencies", {}).get("hf", []), sep="\n")'
    > requirements.txt &&
    venv/bin/pip install --quiet --requirement requirements.txt --constraint constraints.txt
  - grep -q captune/venv ~/.bashrc || echo 'PATH="$PATH:$HOME/captune/venv/bin"' >> ~/.bashrc

head_setup_commands:
  - ~/captune/venv/bin/pip install --quiet boto3 --constraint ~/captune/constraints.txt

head_start_ray_commands:
  - ~/captune/venv/bin/ray stop
  - >-
    ulimit -n 65536; PATH=~/captune/venv/bin:$PATH
    ray start --head --port=6379 --autoscaling-config=~/ray_bootstrap_config.yaml
    --dashboard-host=127.0.0.1 --disable-usage-stats

worker_start_ray_commands:
  - ~/captune/venv/bin/ray stop
  - ulimit -n 65536; PATH=~/captune/venv/bin:$PATH ray start --address=$RAY_HEAD_IP:6379
