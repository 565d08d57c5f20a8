ARG BASE_IMAGE=python:3.13-slim

FROM ${BASE_IMAGE} AS build
WORKDIR /src
COPY pyproject.toml README.md LICENSE ./
COPY server server
COPY providers providers
RUN python3 -m venv /opt/scalebridge && /opt/scalebridge/bin/pip install --no-cache-dir '.[aws,gce]'

FROM ${BASE_IMAGE}
COPY --from=build /opt/scalebridge /opt/scalebridge
USER 65532:65532
ENTRYPOINT ["/opt/scalebridge/bin/scalebridge"]
CMD ["serve"]
