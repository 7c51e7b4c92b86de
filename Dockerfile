# One image for every PARL service: `docker run IMAGE serve SERVICE`.

FROM python:3.12-slim AS build
RUN python -m venv /opt/parl
WORKDIR /src
COPY pyproject.toml README.md LICENSE ./
COPY schemas schemas
COPY core core
COPY infra infra
COPY services services
COPY guest guest
COPY client client
COPY cli cli
RUN /opt/parl/bin/pip install --no-cache-dir '.[mcp,operator,s3,server,tracing,wasm]'

FROM python:3.12-slim
RUN useradd --uid 10001 --create-home parl && install --directory --owner parl /data
COPY --from=build /opt/parl /opt/parl
# The project: mount yours here, or copy it in an image that starts from this one.
WORKDIR /app
ENV PATH=/opt/parl/bin:$PATH \
    PYTHONUNBUFFERED=1 \
    PARL_DATA_DIR=/data \
    PARL_READY_FILE=/tmp/parl-ready
USER 10001
ENTRYPOINT ["parl"]
CMD ["--help"]
