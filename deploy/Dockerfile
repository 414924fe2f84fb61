# From the repository's root: docker build -f deploy/Dockerfile -t sqlvouch .
FROM rust:1.95-bookworm AS build
WORKDIR /source
COPY . .
# Native engines only: they are the ones that confine SQL from people you do not trust.
RUN cargo build --release --locked --no-default-features

FROM debian:bookworm-slim
ARG MAJORS="14 15 16 17 18"
ARG DEBIAN_FRONTEND=noninteractive
# The setting has a file of its own: apt asks what to do when it upgrades a package whose own file was edited.
RUN apt-get update \
 && apt-get install --yes --no-install-recommends ca-certificates curl gnupg postgresql-common \
 && /usr/share/postgresql-common/pgdg/apt.postgresql.org.sh -y \
 && mkdir -p /etc/postgresql-common/createcluster.d \
 && echo 'create_main_cluster = false' > /etc/postgresql-common/createcluster.d/no-cluster.conf \
 && for major in $MAJORS; do apt-get install --yes --no-install-recommends "postgresql-$major" "postgresql-$major-pgvector" || exit; done \
 && rm -rf /var/lib/apt/lists/* \
 && useradd --uid 10001 --create-home --home-dir /var/lib/sqlvouch sqlvouch
COPY --from=build /source/target/release/sqlvouch /usr/local/bin/
USER 10001
ENV SQLVOUCH_LISTEN=0.0.0.0:3000 SQLVOUCH_DATA_DIR=/var/lib/sqlvouch
EXPOSE 3000
HEALTHCHECK CMD ["curl", "--fail", "--silent", "http://127.0.0.1:3000/readyz"]
ENTRYPOINT ["sqlvouch"]
CMD ["serve"]
