# From the repository root:
#   docker build -f docker/Dockerfile --target cpu -t modsieve:0.1.0 .
#   docker build -f docker/Dockerfile --target cuda -t modsieve:0.1.0-cuda .

FROM python:3.11-slim-trixie AS base
ENV PATH=/opt/modsieve/venv/bin:$PATH \
    MODSIEVE_CACHE_DIR=/opt/modsieve/models

# The precision is fixed, not detected at start-up: the image contains the models in one precision,
# and the build machine's CPU may differ from the node's.
FROM base AS cpu-amd64
ENV MODSIEVE_DEVICE=cpu MODSIEVE_PRECISION=int8

FROM base AS cpu-arm64
ENV MODSIEVE_DEVICE=cpu MODSIEVE_PRECISION=fp32

# The NVIDIA container runtime reads the NVIDIA_* variables. GKE does not use that runtime: it
# mounts the driver at /usr/local/nvidia, which is not on the default search paths.
FROM base AS cuda-settings
ENV MODSIEVE_DEVICE=cuda MODSIEVE_PRECISION=fp16 \
    NVIDIA_VISIBLE_DEVICES=all NVIDIA_DRIVER_CAPABILITIES=compute,utility \
    LD_LIBRARY_PATH=/usr/local/nvidia/lib64:/usr/local/nvidia/lib \
    PATH=$PATH:/usr/local/nvidia/bin

FROM base AS source
WORKDIR /opt/modsieve/source
COPY pyproject.toml constraints.txt README.md LICENSE ./
RUN pip install --no-cache-dir --constraint constraints.txt uv
ENV UV_CONSTRAINT=constraints.txt
COPY worker worker

FROM source AS cpu-packages
# If this is empty, torch comes from the default index, whose build includes the CUDA libraries.
ARG TORCH_OPTIONS=--torch-backend=cpu
ARG UV_COMPILE_BYTECODE=1
ARG PACKAGE=.
RUN --mount=type=cache,target=/root/.cache/uv uv venv /opt/modsieve/venv \
    && uv pip install --python /opt/modsieve/venv $TORCH_OPTIONS "$PACKAGE"

FROM source AS cuda-packages
ARG UV_COMPILE_BYTECODE=1
ARG PACKAGE=.
RUN --mount=type=cache,target=/root/.cache/uv uv venv /opt/modsieve/venv \
    && uv pip install --python /opt/modsieve/venv "$PACKAGE"

# Downloads stay in a build cache, so only the converted models are added to the image.
# The USER variable is set because torch looks up the user name, and uid 65532 has none.
FROM cuda-settings AS cuda
COPY --from=cuda-packages /opt/modsieve/venv /opt/modsieve/venv
ARG POLICIES="fast default thorough"
RUN --mount=type=cache,target=/root/.cache/huggingface \
    for policy in $POLICIES; do modsieve policy fetch --policy "$policy" || exit; done
ENV HF_HUB_OFFLINE=1 HOME=/tmp USER=modsieve
USER 65532:65532
EXPOSE 8080
ENTRYPOINT ["modsieve"]
CMD ["run"]

FROM cpu-$TARGETARCH AS cpu
COPY --from=cpu-packages /opt/modsieve/venv /opt/modsieve/venv
RUN python -m modsieve.models.backends.precompile
ARG POLICIES="fast default thorough"
RUN --mount=type=cache,target=/root/.cache/huggingface \
    for policy in $POLICIES; do modsieve policy fetch --policy "$policy" || exit; done
ENV HF_HUB_OFFLINE=1 HOME=/tmp USER=modsieve
USER 65532:65532
EXPOSE 8080
ENTRYPOINT ["modsieve"]
CMD ["run"]
