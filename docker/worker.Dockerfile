# A worker. Build on it to add the packages that your jobs import.
FROM python:3.11-slim
# torch.compile needs a compiler, and jobs from a repository need git.
RUN apt-get update \
    && apt-get install -y --no-install-recommends g++ git openssh-client \
    && rm -rf /var/lib/apt/lists/*
# torch brings its own CUDA libraries, so the host needs only the driver and the container toolkit. PyPI's build is for
# CUDA 13, which needs driver 580 and has no kernels for a V100. An older host needs another index.
ARG TORCH_INDEX=https://pypi.org/simple
ARG TORCH_VERSION=2.13.0
RUN pip install --no-cache-dir --index-url "$TORCH_INDEX" "torch==$TORCH_VERSION"
COPY . /src
RUN pip install --no-cache-dir /src && groupadd --gid 1000 backspan && useradd --create-home --uid 1000 --gid 1000 backspan
USER backspan
WORKDIR /home/backspan
CMD ["backspan", "worker"]
