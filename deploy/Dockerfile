# From the project's root: docker build -f deploy/Dockerfile -t divergence-monitor:0.3.0 .
FROM python:3.12-slim AS build
COPY . /source
RUN python -m venv /opt/divmon && /opt/divmon/bin/pip install --no-cache-dir "/source[grpc]"

FROM python:3.12-slim
COPY --from=build /opt/divmon /opt/divmon
# The only folder that is ever written to, and only by the embedded broker.
RUN install -d -o 10001 -g 10001 /var/lib/divmon
WORKDIR /var/lib/divmon
# A number, so that Kubernetes can tell that it is not root.
USER 10001:10001
ENV PATH=/opt/divmon/bin:$PATH PYTHONUNBUFFERED=1
# Metrics and probes, the live page, and OTLP over gRPC and HTTP where their ports are set.
EXPOSE 9464 9465 4317 4318
ENTRYPOINT ["divmon"]
CMD ["run", "--http-host", "0.0.0.0"]
