# From the repository's root: docker build -f deploy/Dockerfile -t fairness-exporter .
FROM python:3.14-slim-trixie AS build
# The database drivers to include.
ARG EXTRAS=postgres,mysql,trino
WORKDIR /source
COPY . .
RUN python -m venv /opt/fairness-exporter \
    && /opt/fairness-exporter/bin/pip install --no-cache-dir ".[${EXTRAS}]"

FROM python:3.14-slim-trixie
RUN useradd --uid 10001 --user-group --no-create-home --shell /usr/sbin/nologin fairness \
    && install -d -o fairness -g fairness /var/lib/fairness-exporter
COPY --from=build /opt/fairness-exporter /opt/fairness-exporter
ENV PATH=/opt/fairness-exporter/bin:$PATH PYTHONUNBUFFERED=1
# A number, so that Kubernetes can verify runAsNonRoot.
USER 10001:10001
WORKDIR /var/lib/fairness-exporter
EXPOSE 19780
ENTRYPOINT ["fairness-exporter"]
CMD ["run", "-c", "/etc/fairness-exporter/fairness.yaml"]
