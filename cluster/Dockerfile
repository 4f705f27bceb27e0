# One image for the head and the workers. From the repository's root:
#
#   docker build --file cluster/Dockerfile --tag REGISTRY/confshape:TAG .
#
# PyTorch's wheels hold the CUDA libraries, so a host needs only NVIDIA's driver and container toolkit.
FROM python:3.14-slim-trixie

# Ray's launcher needs rsync and ssh, KubeRay's probes wget, and Triton a C compiler.
# hadolint ignore=DL3008
RUN apt-get update \
    && apt-get install --yes --no-install-recommends gcc libc6-dev openssh-client procps rsync wget \
    && rm -rf /var/lib/apt/lists/* \
    && useradd --create-home --uid 1000 ray \
    && install --directory --owner=ray /var/lib/confshape

WORKDIR /opt/confshape
COPY pyproject.toml constraints.txt README.md LICENSE ./
COPY confshape confshape
COPY sweeps sweeps
COPY examples examples
# The autoscaler calls AWS through boto3, and Kubernetes through requests.
# hadolint ignore=DL3013
RUN pip install --no-cache-dir --constraint constraints.txt . "ray[default]" boto3

ENV CONFSHAPE_HOME=/var/lib/confshape \
    RAY_AUTH_MODE=token \
    RAY_USAGE_STATS_ENABLED=0 \
    NVIDIA_DRIVER_CAPABILITIES=compute,utility
VOLUME /var/lib/confshape
USER 1000
WORKDIR /home/ray
CMD ["bash"]
