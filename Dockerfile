FROM python:3.11-slim AS build
RUN python -m venv /opt/backscroll
ENV PATH=/opt/backscroll/bin:$PATH
WORKDIR /source
COPY requirements/runtime.txt .
# pip compiles bytecode as it installs. The server's user could not write it later.
RUN pip install --no-cache-dir --compile --require-hashes --requirement runtime.txt
COPY pyproject.toml README.md LICENSE config.yaml ./
COPY middleware middleware
COPY proxy proxy
RUN pip install --no-cache-dir --compile --no-deps .

FROM python:3.11-slim
RUN useradd --uid 10001 backscroll && install -d -o backscroll -m 700 /data
COPY --from=build /opt/backscroll /opt/backscroll
ENV PATH=/opt/backscroll/bin:$PATH
USER 10001
# The database, and config.yaml if there is one.
WORKDIR /data
VOLUME /data
EXPOSE 4000
HEALTHCHECK --interval=15s --timeout=8s --start-period=20s \
    CMD ["python", "-c", "import urllib.request as r; r.build_opener(r.ProxyHandler({})).open('http://127.0.0.1:4000/health')"]
ENTRYPOINT ["backscroll"]
# This address is refused without BACKSCROLL_API_KEY or `auth` in the config.
CMD ["serve", "--host", "0.0.0.0", "--port", "4000"]
