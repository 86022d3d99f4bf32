# One file for both images: PyTorch's CUDA wheels bring their own CUDA libraries.
ARG FLAVOUR=cpu

FROM python:3.12-slim-bookworm AS base
ENV PATH=/opt/cervai/bin:$PATH \
    PIP_NO_CACHE_DIR=1 \
    PIP_DISABLE_PIP_VERSION_CHECK=1 \
    PYTHONUNBUFFERED=1
RUN python -m venv /opt/cervai && useradd --create-home --uid 1000 cervai

FROM base AS cpu-torch
RUN pip install --index-url https://download.pytorch.org/whl/cpu torch==2.14.1 torchvision==0.29.1

FROM base AS cuda-torch
# torch.compile needs a C compiler.
RUN apt-get update \
    && apt-get install --yes --no-install-recommends gcc libc6-dev \
    && rm -rf /var/lib/apt/lists/*
RUN pip install torch==2.14.1 torchvision==0.29.1

FROM ${FLAVOUR}-torch
COPY pyproject.toml README.md LICENSE /src/
COPY cervai /src/cervai
COPY experiments /src/experiments
RUN pip install /src
# Any user id can write here, so `--user` can match the owner of the mounted folder.
RUN install --directory --mode 1777 /work
ENV HOME=/work USER=cervai
WORKDIR /work
USER 1000
ENTRYPOINT ["cervai"]
CMD ["--help"]
