# docker build --target cpu -t intarsia .
# docker build --target cuda -t intarsia:cuda .
# docker build --target runtime -t intarsia:runtime .

FROM python:3.11-slim-bookworm AS base
# Workers compile the kernels that they generate.
RUN apt-get update \
    && apt-get install --yes --no-install-recommends g++ gcc libc6-dev \
    && rm -rf /var/lib/apt/lists/*
RUN useradd --uid 10001 --create-home --home-dir /var/lib/intarsia intarsia \
    && install --directory --owner intarsia --group intarsia /srv/intarsia/blobs /srv/intarsia/locks
ENV INTARSIA_HOME=/var/lib/intarsia PIP_NO_CACHE_DIR=1 PYTHONUNBUFFERED=1
WORKDIR /var/lib/intarsia
EXPOSE 8000
ENTRYPOINT ["intarsia"]

FROM base AS wheel
WORKDIR /source
COPY pyproject.toml README.md ./
COPY intarsia intarsia
COPY cli cli
COPY migrations migrations
COPY service service
COPY store store
COPY worker worker
COPY requirements.txt /dist/
RUN pip wheel --no-deps --wheel-dir /dist .

FROM wheel AS runtime-wheel
COPY runtime runtime
RUN pip wheel --no-deps --wheel-dir /dist/runtime ./runtime

# Runs plans, and has no compiler, tuner or service. Build your application's image on it.
FROM python:3.11-slim-bookworm AS runtime
RUN --mount=from=runtime-wheel,source=/dist,target=/dist \
    pip install --no-cache-dir --constraint /dist/requirements.txt /dist/runtime/*.whl
USER 10001

# The CUDA libraries come as wheels, and NVIDIA's container toolkit supplies the driver.
FROM base AS cuda
RUN --mount=from=wheel,source=/dist,target=/dist \
    pip install --constraint /dist/requirements.txt "$(echo /dist/*.whl)[cuda,stablehlo]"
ENV NVIDIA_VISIBLE_DEVICES=all NVIDIA_DRIVER_CAPABILITIES=compute,utility
USER 10001
CMD ["worker", "--device", "cuda"]

FROM base AS cpu
RUN --mount=from=wheel,source=/dist,target=/dist \
    pip install --constraint /dist/requirements.txt "$(echo /dist/*.whl)[mpi,openvino,stablehlo]"
USER 10001
CMD ["serve", "--host", "0.0.0.0"]
