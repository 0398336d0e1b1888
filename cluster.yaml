# Your own GPU machines as a Ray cluster. Fill in the three lines marked <--, then, from this folder:
#
#     ray up cluster.yaml
#     python -m search.run spaces/lstm_concat.yaml
#
# Each machine needs Linux, NVIDIA's driver, rsync, and any Python from 3.8 on, with venv. You must
# reach all of them with one SSH key. docs/clusters.md has the rest.
cluster_name: captune

provider:
  type: local
  head_ip: YOUR_HEAD_ADDRESS          # <-- the head also runs trials
  worker_ips: [YOUR_WORKER_ADDRESSES] # <-- any number, or none

auth:
  ssh_user: YOUR_SSH_USER             # <--
  # The head gets a copy of this key, to start the workers with. It must have no passphrase.
  ssh_private_key: ~/.ssh/id_ed25519

auth_mode: token

# Only the dependencies are installed, with those of the `hf` extra, in the versions of
# constraints.txt. captune itself is sent with each run.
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
  # `ray down` needs `ray` on the path. The venv goes last, so it hides none of your programs.
  - grep -q captune/venv ~/.bashrc || echo 'PATH="$PATH:$HOME/captune/venv/bin"' >> ~/.bashrc

# Autoscaler v2 is off, since it starts one worker too few with the local provider. The health checks
# find a lost node in about 25 seconds instead of 60. The dashboard is reached only through SSH.
head_start_ray_commands:
  - ~/captune/venv/bin/ray stop
  - >-
    PATH=~/captune/venv/bin:$PATH RAY_enable_autoscaler_v2=0
    RAY_health_check_period_ms=1000 RAY_health_check_timeout_ms=5000 RAY_health_check_failure_threshold=4
    ray start --head --port=6379 --autoscaling-config=~/ray_bootstrap_config.yaml
    --dashboard-host=127.0.0.1 --disable-usage-stats

worker_start_ray_commands:
  - ~/captune/venv/bin/ray stop
  - PATH=~/captune/venv/bin:$PATH ray start --address=$RAY_HEAD_IP:6379
