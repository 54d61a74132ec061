FROM python:3.13-slim AS build
RUN python -m venv /opt/gpuwarden
WORKDIR /src
COPY setup.cfg pyproject.toml README.md ./
COPY webhook webhook
RUN /opt/gpuwarden/bin/pip install --no-cache-dir .

FROM python:3.13-slim
COPY --from=build /opt/gpuwarden /opt/gpuwarden
ENV PATH=/opt/gpuwarden/bin:$PATH HOME=/tmp
# By number, so that the kubelet can verify runAsNonRoot.
USER 65532:65532
EXPOSE 8443
ENTRYPOINT ["gpuwarden"]
CMD ["--help"]
