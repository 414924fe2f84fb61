-- Version 2: open pull requests, so that they follow their base branch and one another, what an override covers,
-- and the workflow runs that may have a recording.
ALTER TABLE jobs ADD COLUMN is_background BIGINT NOT NULL DEFAULT 0;
ALTER TABLE jobs ADD COLUMN started_at BIGINT NOT NULL DEFAULT 0;
-- The commit that the job is expected to find, or empty.
ALTER TABLE jobs ADD COLUMN head_sha TEXT NOT NULL DEFAULT '';
CREATE INDEX jobs_by_installation ON jobs (installation, lease_until);

-- Both are JSON, or empty in the rows of version 1.
ALTER TABLE commands ADD COLUMN objections TEXT NOT NULL DEFAULT '';
ALTER TABLE reviews ADD COLUMN objections TEXT NOT NULL DEFAULT '';

-- Zero until people can see the review.
ALTER TABLE reviews ADD COLUMN shown_at BIGINT NOT NULL DEFAULT 0;
UPDATE reviews SET shown_at = created_at
  WHERE NOT EXISTS (SELECT 1 FROM open_checks WHERE open_checks.job = reviews.job AND open_checks.head_sha = reviews.head_sha)
     OR EXISTS (SELECT 1 FROM reviews later WHERE later.job = reviews.job AND later.check_run > reviews.check_run);

CREATE TABLE pull_requests (
  job TEXT PRIMARY KEY,
  installation BIGINT NOT NULL,
  repository_id BIGINT NOT NULL,
  number BIGINT NOT NULL,
  head_sha TEXT NOT NULL,
  base TEXT NOT NULL DEFAULT '',
  base_sha TEXT NOT NULL DEFAULT '',
  has_sql BIGINT NOT NULL DEFAULT 1,
  conclusion TEXT NOT NULL DEFAULT '',
  held_for BIGINT NOT NULL DEFAULT 0
);
CREATE INDEX pull_requests_by_repository ON pull_requests (installation, repository_id);
-- Version 1 does not say which are still open, or on which branch. The first push to their repository finds out.
INSERT INTO pull_requests (job, installation, repository_id, number, head_sha, conclusion)
  SELECT job, installation, repository_id, number, head_sha, conclusion FROM reviews
  WHERE job LIKE '%/pull/%' AND id = (SELECT id FROM reviews own WHERE own.job = reviews.job ORDER BY created_at DESC LIMIT 1);

CREATE TABLE workflow_runs (
  installation BIGINT NOT NULL,
  repository_id BIGINT NOT NULL,
  head_sha TEXT NOT NULL,
  run BIGINT NOT NULL,
  ended_at BIGINT NOT NULL,
  -- Its recording. This is null until we have looked, and zero if it has none.
  artifact BIGINT,
  PRIMARY KEY (installation, repository_id, head_sha, run)
);

CREATE TABLE last_write (written_at BIGINT NOT NULL);
INSERT INTO last_write VALUES (0);
