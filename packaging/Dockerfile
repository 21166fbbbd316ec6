# Leaves an audited, tested manylinux_2_17 wheel in wheelhouse/. From the repository's root:
#
#   docker build -f packaging/Dockerfile --output wheelhouse .
ARG PYTHON=3.11
FROM python:${PYTHON}-bookworm AS build
RUN python -m pip install nox
WORKDIR /source
COPY . .
RUN --mount=type=cache,target=/var/cache/zig \
    ZIG_GLOBAL_CACHE_DIR=/var/cache/zig python -m nox -s build_wheels -- --route engine-free

FROM scratch
COPY --from=build /source/wheelhouse/ /
