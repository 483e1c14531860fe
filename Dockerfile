# See docs/guides/deploy.md. BASE is any Debian or Ubuntu with glibc 2.34 or later.
ARG BASE=debian:bookworm-slim

FROM $BASE AS base
ARG DEBIAN_FRONTEND=noninteractive
RUN apt-get update \
 && apt-get install --yes --no-install-recommends ca-certificates tini tzdata \
 && rm -rf /var/lib/apt/lists/* \
 && useradd --uid 10001 --no-create-home --home-dir /tmp treadle \
 && install -d -o treadle -g treadle -m 700 /var/lib/treadle \
 && install -d -o treadle -g treadle -m 755 /var/lib/treadle-scrape
# It passes signals on, and reaps the processes that jobs leave behind.
ENTRYPOINT ["tini", "-s", "--"]

FROM base AS tools
RUN apt-get update && apt-get install --yes --no-install-recommends make python3-pip python3-venv

FROM tools AS build
COPY . /src
RUN make -C /src server && mv /src/build/server /opt/treadle
# What your jobs import, as arguments for pip: --build-arg PACKAGES="pandas scipy==1.18.1"
ARG PACKAGES=""
RUN set -f; [ -z "$PACKAGES" ] || /opt/treadle/bin/python3.14t -m pip install $PACKAGES

FROM tools AS loadtest
COPY client_py /src/client_py
COPY loadtest /src/loadtest
RUN python3 -m venv /opt/loadtest && /opt/loadtest/bin/pip install --no-cache-dir /src/loadtest
USER 10001:10001
ENTRYPOINT ["tini", "-s", "--", "/opt/loadtest/bin/treadle-loadtest"]

FROM tools AS dask-environment
COPY client_py /src/client_py
RUN python3 -m venv /opt/dask && /opt/dask/bin/pip install --no-cache-dir "/src/client_py[dask]"

# A scheduler, a worker or a client; see docs/guides/cluster.md.
FROM base AS dask
RUN apt-get update \
 && apt-get install --yes --no-install-recommends python3 \
 && rm -rf /var/lib/apt/lists/*
COPY --from=build /opt/treadle /opt/treadle
COPY --from=dask-environment /opt/dask /opt/dask
ENV PATH=/opt/dask/bin:/opt/treadle/bin:$PATH
USER 10001:10001
WORKDIR /tmp

FROM base AS server
COPY --from=build /opt/treadle /opt/treadle
# The drain ends within the ten seconds that `docker stop` allows.
ENV PATH=/opt/treadle/bin:$PATH \
    TREADLE_DATA_DIR=/var/lib/treadle \
    TREADLE_LISTEN=0.0.0.0:7311 \
    TREADLE_HTTP=0.0.0.0:7312 \
    TREADLE_TOKEN_FILE=/var/lib/treadle/credentials/token \
    TREADLE_TLS_CERT=/var/lib/treadle/credentials/cert.pem \
    TREADLE_TLS_KEY=/var/lib/treadle/key.pem \
    TREADLE_TLS_GENERATE=localhost,127.0.0.1 \
    TREADLE_DRAIN_GRACE=8
USER 10001:10001
WORKDIR /tmp
VOLUME /var/lib/treadle
EXPOSE 7311 7312
HEALTHCHECK --interval=5s --timeout=8s --start-period=600s CMD ["treadled", "--check-health"]
ENTRYPOINT ["tini", "-s", "--", "treadled"]
