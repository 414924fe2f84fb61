-- Version 1. It runs on SQLite and on PostgreSQL. Times are milliseconds since 1970.
CREATE TABLE installations (
  id BIGINT PRIMARY KEY,
  served_at BIGINT NOT NULL DEFAULT 0,
  paused_until BIGINT NOT NULL DEFAULT 0
);

CREATE TABLE jobs (
  job TEXT PRIMARY KEY,
  installation BIGINT NOT NULL,
  repository_id BIGINT NOT NULL,
  target TEXT NOT NULL,
  generation BIGINT NOT NULL DEFAULT 1,
  attempts BIGINT NOT NULL DEFAULT 0,
  starts BIGINT NOT NULL DEFAULT 0,
  last_error TEXT NOT NULL DEFAULT '',
  due_at BIGINT NOT NULL,
  lease TEXT NOT NULL DEFAULT '',
  lease_until BIGINT NOT NULL DEFAULT 0
);

-- Commits on which a job may have left a check run in progress.
CREATE TABLE open_checks (
  job TEXT NOT NULL,
  head_sha TEXT NOT NULL,
  installation BIGINT NOT NULL,
  repository_id BIGINT NOT NULL,
  PRIMARY KEY (job, head_sha)
);

CREATE TABLE commands (
  job TEXT NOT NULL,
  comment_id BIGINT NOT NULL,
  position BIGINT NOT NULL,
  installation BIGINT NOT NULL,
  repository_id BIGINT NOT NULL,
  author TEXT NOT NULL,
  line TEXT NOT NULL,
  said_at BIGINT NOT NULL,
  state TEXT NOT NULL DEFAULT 'pending',
  sql_digest TEXT NOT NULL DEFAULT '',
  PRIMARY KEY (job, comment_id, position)
);

CREATE TABLE reviews (
  id TEXT PRIMARY KEY,
  job TEXT NOT NULL,
  installation BIGINT NOT NULL,
  repository_id BIGINT NOT NULL,
  repository TEXT NOT NULL,
  number BIGINT NOT NULL,
  target TEXT NOT NULL,
  head_sha TEXT NOT NULL,
  inputs TEXT NOT NULL,
  sql_digest TEXT NOT NULL,
  check_run BIGINT NOT NULL,
  conclusion TEXT NOT NULL,
  overridden TEXT NOT NULL,
  created_at BIGINT NOT NULL,
  report TEXT NOT NULL,
  exchanges TEXT NOT NULL,
  page_token TEXT NOT NULL UNIQUE,
  page TEXT NOT NULL
);
CREATE INDEX reviews_by_job ON reviews (job, created_at);
CREATE INDEX reviews_by_number ON reviews (repository, number);
CREATE INDEX reviews_by_commit ON reviews (repository_id, head_sha);

CREATE TABLE deliveries (
  guid TEXT PRIMARY KEY,
  received_at BIGINT NOT NULL
);
