# One image for Ray nodes, the pipeline and the MLflow server. Build it from the repository's root.
#   CUDA: docker build -f infra/Dockerfile -t aurora:cuda .
#   CPU:  docker build -f infra/Dockerfile -t aurora:cpu --build-arg TORCH_INDEX=<CPU wheel index> .
# PyTorch's default Linux wheels bring CUDA and NCCL with them, so both start from plain Python.
FROM python:3.11-slim

# DVC needs git, torch.compile g++, KubeRay's probes wget, and `ray up` ssh and rsync.
# Debian drops old versions from its archive, so pins would break the build.
# hadolint ignore=DL3008
RUN apt-get update \
    && apt-get install --yes --no-install-recommends g++ git openssh-client rsync wget \
    && rm -rf /var/lib/apt/lists/*

ARG TORCH_INDEX=""
# The versions are in constraints.txt. PyTorch has its own layer, which outlasts changes to Aurora.
# hadolint ignore=DL3013
RUN --mount=type=bind,source=constraints.txt,target=/constraints.txt \
    pip install --no-cache-dir -c /constraints.txt ${TORCH_INDEX:+--extra-index-url "$TORCH_INDEX"} torch
RUN --mount=type=bind,target=/source \
    pip install --no-cache-dir -c /source/constraints.txt "/source[cluster,zarr]"
COPY --chmod=755 infra/run-pipeline.sh /usr/local/bin/run-pipeline

ENV DVC_NO_ANALYTICS=1 \
    MLFLOW_DISABLE_TELEMETRY=true \
    ORT_DISABLE_TELEMETRY=1 \
    RAY_USAGE_STATS_ENABLED=0 \
    RAY_USAGE_STATS_REPORT_URL=http://127.0.0.1:9/ \
    RAY_AUTH_MODE=token
# GKE mounts the driver's libraries here, and leaves it to the image to look.
ENV LD_LIBRARY_PATH=/usr/local/nvidia/lib64
# PyTorch's CUDA 13 needs driver 580. With this, NVIDIA's runtime refuses an older one by name.
ENV NVIDIA_REQUIRE_CUDA="cuda>=13.0" \
    NVIDIA_DRIVER_CAPABILITIES=compute,utility
# `ray job stop` would kill the pipeline 3 s after SIGTERM, too soon for a checkpoint.
ENV RAY_JOB_STOP_WAIT_TIME_S=25

# 1000 is also the login of Ubuntu's EC2 images, which owns the files that `ray up` sends.
RUN useradd --create-home --uid 1000 --shell /bin/bash aurora
USER 1000
# `ray up` mounts the token under the image's HOME, or under /root if the image sets none.
ENV HOME=/home/aurora
# Without ray_bootstrap_config.yaml, a Ray head probes cloud metadata addresses. Docker would create
# .ray, the parent of the token's mount point, with root as its owner.
RUN echo '{}' >"$HOME/ray_bootstrap_config.yaml" && mkdir "$HOME/.ray" "$HOME/projects"
WORKDIR /home/aurora/projects
CMD ["aurora", "--help"]
