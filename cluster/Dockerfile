# From the repository's root (docs/kubernetes.md has the other arguments):
#   docker build -f cluster/Dockerfile -t repsnet:cpu .
#   docker build -f cluster/Dockerfile -t repsnet:gpu --build-arg GPU=1 .
# PyTorch's GPU build brings its own CUDA, so both start from one base.
ARG BASE_IMAGE=debian:bookworm-slim

# Empty, unless `--build-context wheels=FOLDER` takes its place.
FROM scratch AS wheels

FROM ${BASE_IMAGE}

ARG GPU=0
COPY cluster/certificates/ /usr/local/share/ca-certificates/
# Only what the base lacks, so that a base with all of it needs no Debian mirror. Ray's VM launcher
# reaches its machines with ssh and rsync. On a GPU, Triton compiles C against Python's headers.
RUN missing= \
    && lacks() { missing="$missing $*"; } \
    && { python3 -c "import ensurepip" || lacks python3-venv; } \
    && { command -v update-ca-certificates || lacks ca-certificates; } \
    && { command -v rsync || lacks rsync; } \
    && { command -v ssh || lacks openssh-client; } \
    && if [ "$GPU" = 1 ]; then \
        { command -v gcc || lacks gcc libc6-dev; } \
        && { command -v python3-config || lacks python3-dev; }; \
    fi \
    && if [ "$missing" ]; then \
        apt-get update \
        && apt-get install -y --no-install-recommends $missing \
        && apt-get clean && rm -rf /var/lib/apt/lists/*; \
    fi \
    && update-ca-certificates

# Python's clients each ship a list of authorities, and ignore the system's unless they are told.
ENV SSL_CERT_FILE=/etc/ssl/certs/ca-certificates.crt \
    REQUESTS_CA_BUNDLE=/etc/ssl/certs/ca-certificates.crt \
    AWS_CA_BUNDLE=/etc/ssl/certs/ca-certificates.crt \
    PIP_CERT=/etc/ssl/certs/ca-certificates.crt \
    PATH=/opt/venv/bin:$PATH

WORKDIR /opt/repsnet
COPY constraints.txt pyproject.toml ./
COPY scripts/install.py scripts/

ARG PIP_INDEX_URL
ARG PIP_NO_INDEX
# An index that needs a password goes in `--secret id=pip,src=pip.conf`: arguments stay in the image.
# What is removed at the end is for C++, for Java and for the libraries' own tests.
RUN --mount=type=bind,from=wheels,target=/wheels \
    --mount=type=secret,id=pip,target=/etc/pip.conf \
    --mount=type=cache,target=/root/.cache/pip \
    export PIP_FIND_LINKS=/wheels \
    && python3 -m venv /opt/venv \
    && python scripts/install.py --dependencies \
    && pip install --constraint constraints.txt "psycopg[binary]" "setuptools>=77" \
    && cd /opt/venv/lib/python3*/site-packages \
    && rm -rf torch/include torch/test pyarrow/include ray/jars \
    && find torch/bin -type f ! -name torch_shm_manager -delete \
    && find networkx pyarrow scipy sympy -type d -name tests -prune -exec rm -rf {} +

COPY LICENSE README.md ./
COPY jobs/ jobs/
COPY repsnet/ repsnet/
# `ray up` runs login shells, which reset PATH, and mounts its token in ~/.ray. Without
# ray_bootstrap_config.yaml, Ray asks three clouds' metadata services where it is running.
RUN pip install --no-cache-dir --no-index --no-deps --no-build-isolation --editable . \
    && python -m compileall -q repsnet \
    && echo 'PATH=/opt/venv/bin:$PATH' >/etc/profile.d/repsnet.sh \
    && useradd --create-home --uid 1000 --shell /bin/bash repsnet \
    && mkdir /home/repsnet/.ray /home/repsnet/.cache \
    && echo '{}' >/home/repsnet/ray_bootstrap_config.yaml \
    && chown -R repsnet: /home/repsnet

# A pod may write only to /tmp and ~/.cache, so the GPU's compiled kernels go there too.
ENV HOME=/home/repsnet \
    TRITON_HOME=/home/repsnet/.cache \
    CUDA_CACHE_PATH=/home/repsnet/.cache/cuda \
    LANG=C.UTF-8 \
    PYTHONUNBUFFERED=1 \
    RAY_USAGE_STATS_ENABLED=0 \
    RAY_USAGE_STATS_REPORT_URL=http://127.0.0.1:9/ \
    NVIDIA_DRIVER_CAPABILITIES=compute,utility \
    LD_LIBRARY_PATH=/usr/local/nvidia/lib64
USER 1000:1000
CMD ["repsnet", "--help"]
