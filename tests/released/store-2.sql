-- A version 2 store with two overrides. Its pages are cut short, and it never changes.
BEGIN;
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
  sql_digest TEXT NOT NULL DEFAULT '', objections TEXT NOT NULL DEFAULT '',
  PRIMARY KEY (job, comment_id, position)
);
INSERT INTO "commands" VALUES('7/100/pull/1',31,0,7,100,'owner','override agreed in the incident',1798890854503,'accepted','503a5499e845e3ab5afbc67fd88f8d05842213e1e8206083f53de3fb62f45848','["503a5499e845e3ab5afbc67fd88f8d05842213e1e8206083f53de3fb62f45848","7fa6e9cc7d7e7f6a15e581dfd238d515b945fbf1650bb07817347332adba4dca"]');
INSERT INTO "commands" VALUES('7/100/pull/2',43,0,7,100,'owner','override agreed in the incident',1798890854785,'accepted','6b31c6e8ec29430566300556ca190b961177260194ea9ff07a3980d467ca6d5e','["6b31c6e8ec29430566300556ca190b961177260194ea9ff07a3980d467ca6d5e","96f74f8204826d18e605296063dff94583af6cc0c78dcf2dc74babd9fe5f10a9"]');
CREATE TABLE deliveries (
  guid TEXT PRIMARY KEY,
  received_at BIGINT NOT NULL
);
INSERT INTO "deliveries" VALUES('a084f0c0-56a6-475f-be43-294d9ded1c4c',1798890851486);
INSERT INTO "deliveries" VALUES('ad487307-36ad-4ff2-8d99-c9ff5c0b1336',1798890851494);
INSERT INTO "deliveries" VALUES('17862b30-20f9-4f8f-9c45-d4aa7d0d62b1',1798890854505);
INSERT INTO "deliveries" VALUES('c79a5ce8-c6f5-4a24-b821-60c04bbedcb9',1798890854787);
CREATE TABLE installations (
  id BIGINT PRIMARY KEY,
  served_at BIGINT NOT NULL DEFAULT 0,
  paused_until BIGINT NOT NULL DEFAULT 0
);
INSERT INTO "installations" VALUES(7,1798890854789,0);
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
, is_background BIGINT NOT NULL DEFAULT 0, started_at BIGINT NOT NULL DEFAULT 0, head_sha TEXT NOT NULL DEFAULT '');
CREATE TABLE last_write (written_at BIGINT NOT NULL);
INSERT INTO "last_write" VALUES(0);
CREATE TABLE open_checks (
  job TEXT NOT NULL,
  head_sha TEXT NOT NULL,
  installation BIGINT NOT NULL,
  repository_id BIGINT NOT NULL,
  PRIMARY KEY (job, head_sha)
);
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
INSERT INTO "pull_requests" VALUES('7/100/pull/1',7,100,1,'97ef0b7d56b74463c2da8c9fef347419e11f66fd','main','ae5fb152f90dfdc7c8f5e805aaaa14d5840162e3',1,'neutral',0);
INSERT INTO "pull_requests" VALUES('7/100/pull/2',7,100,2,'d3bb38e89b1867826e27e02e64ad47fc98038dfd','main','ae5fb152f90dfdc7c8f5e805aaaa14d5840162e3',1,'neutral',0);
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
, objections TEXT NOT NULL DEFAULT '', shown_at BIGINT NOT NULL DEFAULT 0);
INSERT INTO "reviews" VALUES('928d4eab-c6e0-4ae0-b75e-8d19d00c641b','7/100/pull/1',7,100,'acme/shop',1,'{"installation":7,"repository_id":100,"repository":"acme/shop","number":1,"merge_group":null}','97ef0b7d56b74463c2da8c9fef347419e11f66fd','9c0f90418b31d81594b2ab10b8b75870e8d7202508b1e7075417097aadf81b80 ae5fb152f90dfdc7c8f5e805aaaa14d5840162e3','503a5499e845e3ab5afbc67fd88f8d05842213e1e8206083f53de3fb62f45848',9,'failure','',1798890852461,'{"files":[],"findings":[{"depends_on":["A1","A6","A7"],"id":"F1","line":1,"message":"PostgreSQL refuses it with 428C9: `column \"amount\" can only be updated to DEFAULT`. Detail: `Column \"amount\" is a generated column.`","path":"migrations/0002_change.sql","rule":"statement-fails","severity":"blocking"}],"format":1,"not_reviewed":[],"notes":["Rehearsed on PostgreSQL 18.6. Pin the version that production runs with `postgres` in `sqlvouch.toml`."],"on_the_word_of":[],"review_id":"928d4eab-c6e0-4ae0-b75e-8d19d00c641b","statements":[{"card_sha256":"fd9143d6f9ffef4c43629c820cfe1df6e7633628aba580c8d5867f6281d5288a","ledger":{"assumptions":[{"confidence":"given","id":"A1","kind":"statement_shape","object":"migrations/0002_change.sql:1","source":"catalog","value":"UPDATE of public.refunds"},{"confidence":"given","id":"A2","kind":"table_exists","object":"public.refunds","source":"catalog"},{"confidence":"given","id":"A3","kind":"unique_key","object":"public.refunds.refunds_pkey","source":"catalog","value":"id"},{"confidence":"given","id":"A4","kind":"index_list","object":"public.refunds","source":"catalog","value":"refunds_pkey (id)"},{"confidence":"given","id":"A5","kind":"index_exists","object":"public.refunds_pkey","source":"catalog","value":"on public.refunds"},{"confidence":"given","id":"A6","kind":"sqlstate","object":"migrations/0002_change.sql:1","source":"rehearsal","value":"428C9: column \"amount\" can only be updated to DEFAULT"},{"confidence":"given","id":"A7","kind":"column_generated","object":"public.refunds.amount","source":"catalog","value":"ALWAYS AS ((net - fee)) STORED"}],"findings":[{"claim":"statement-fails","depends_on":["A1","A6","A7"],"fix":"Correct the statement, or the way in which it is run. The error is PostgreSQL''s own.","id":"F1","message":"PostgreSQL refuses it with 428C9: `column \"amount\" can only be updated to DEFAULT`. Detail: `Column \"amount\" is a generated column.`","objects":["public.refunds.amount"],"severity":"blocking"}],"questions":[],"review_id":"928d4eab-c6e0-4ae0-b75e-8d19d00c641b","statement_sha256":"79ffc6b769f1d5cf8051c904088a85ad7a7a968b2cbf77ddb2b342157c0c0435","unknowns":[]},"line":1,"path":"migrations/0002_change.sql","route":"rehearsal","run":{"card_sha256":"fd9143d6f9ffef4c43629c820cfe1df6e7633628aba580c8d5867f6281d5288a","ended":"rolled_back","engine":"native","message":"column \"amount\" can only be updated to DEFAULT","pinned_version":null,"server_version":"18.6","sqlstate":"428C9"},"verdict":"fail"}],"verdict":"fail"}','[]','5853bee3ac4f41d6aa9ebf02d4b95d5d48abecaea9dd4340bfdaa51dae0f1442','<!doctype html>','["503a5499e845e3ab5afbc67fd88f8d05842213e1e8206083f53de3fb62f45848","7fa6e9cc7d7e7f6a15e581dfd238d515b945fbf1650bb07817347332adba4dca"]',1798890852498);
INSERT INTO "reviews" VALUES('ffe2e995-be32-4bc1-8ebe-a174012327a2','7/100/pull/2',7,100,'acme/shop',2,'{"installation":7,"repository_id":100,"repository":"acme/shop","number":2,"merge_group":null}','d3bb38e89b1867826e27e02e64ad47fc98038dfd','0de00aa55dc7d2e9d61d1c7440320365cf7bbd9ebb4199f1e3f5ecfe6c24e3e3 ae5fb152f90dfdc7c8f5e805aaaa14d5840162e3','6b31c6e8ec29430566300556ca190b961177260194ea9ff07a3980d467ca6d5e',10,'action_required','',1798890852976,'{"files":[],"findings":[],"format":1,"not_reviewed":[],"notes":["Rehearsed on PostgreSQL 18.6. Pin the version that production runs with `postgres` in `sqlvouch.toml`.","`sqlvouch fix` makes `migrations/0002_change.sql` write in batches, and then no count of its rows is needed."],"on_the_word_of":[],"review_id":"ffe2e995-be32-4bc1-8ebe-a174012327a2","statements":[{"card_sha256":"fd9143d6f9ffef4c43629c820cfe1df6e7633628aba580c8d5867f6281d5288a","ledger":{"assumptions":[{"confidence":"given","id":"A1","kind":"statement_shape","object":"migrations/0002_change.sql:1","source":"catalog","value":"UPDATE of public.customers"},{"confidence":"given","id":"A2","kind":"table_exists","object":"public.customers","source":"catalog"},{"confidence":"given","id":"A3","kind":"unique_key","object":"public.customers.customers_email_key","source":"catalog","value":"email"},{"confidence":"given","id":"A4","kind":"unique_key","object":"public.customers.customers_pkey","source":"catalog","value":"id"},{"confidence":"given","id":"A5","kind":"index_list","object":"public.customers","source":"catalog","value":"customers_email_key (email); customers_pkey (id); customers_city_idx (city)"},{"confidence":"given","id":"A6","kind":"lock_mode","object":"public.customers","source":"rehearsal","value":"ROW EXCLUSIVE"},{"confidence":"given","id":"A7","kind":"table_work","object":"public.customers","source":"rehearsal","value":"read in full"}],"findings":[],"questions":[{"assume":"selectivity public.customers.email ROWS","deciding":true,"name":"public.customers.email_selectivity","query":"SELECT count(*) FROM customers WHERE lower(email) = ''a'';","text":"How many rows of `public.customers` does it write to? No key, limit or fact bounds its filter on `email`, and each row stays locked until the transaction ends."}],"review_id":"ffe2e995-be32-4bc1-8ebe-a174012327a2","statement_sha256":"abc01743926906559e812c0ba1fe25545dbac2bfd1a078f0189d85c177b93cc5","unknowns":["public.customers.email_selectivity"]},"line":1,"path":"migrations/0002_change.sql","route":"rehearsal","run":{"card_sha256":"fd9143d6f9ffef4c43629c820cfe1df6e7633628aba580c8d5867f6281d5288a","ended":"rolled_back","engine":"native","message":null,"pinned_version":null,"server_version":"18.6","sqlstate":"00000"},"verdict":"held"}],"verdict":"held"}','[]','12c2faf5c0c84c33906414095c1ba15ad6c98d6db679412d9f39399e70ace18d','<!doctype html>','["6b31c6e8ec29430566300556ca190b961177260194ea9ff07a3980d467ca6d5e","96f74f8204826d18e605296063dff94583af6cc0c78dcf2dc74babd9fe5f10a9"]',1798890852982);
INSERT INTO "reviews" VALUES('d72da796-a9e0-407a-b56c-6aaa494c0e75','7/100/pull/1',7,100,'acme/shop',1,'{"installation":7,"repository_id":100,"repository":"acme/shop","number":1,"merge_group":null}','97ef0b7d56b74463c2da8c9fef347419e11f66fd','a0597f970083e18547e409a36836ab39c4dab32ef0563d96829662c6579eb948 ae5fb152f90dfdc7c8f5e805aaaa14d5840162e3','503a5499e845e3ab5afbc67fd88f8d05842213e1e8206083f53de3fb62f45848',37,'neutral','`owner at 2027-01-02 11:54 UTC`: `agreed in the incident`',1798890854772,'{"files":[],"findings":[{"depends_on":["A1","A6","A7"],"id":"F1","line":1,"message":"PostgreSQL refuses it with 428C9: `column \"amount\" can only be updated to DEFAULT`. Detail: `Column \"amount\" is a generated column.`","path":"migrations/0002_change.sql","rule":"statement-fails","severity":"blocking"}],"format":1,"not_reviewed":[],"notes":["Rehearsed on PostgreSQL 18.6. Pin the version that production runs with `postgres` in `sqlvouch.toml`."],"on_the_word_of":[],"review_id":"d72da796-a9e0-407a-b56c-6aaa494c0e75","statements":[{"card_sha256":"fd9143d6f9ffef4c43629c820cfe1df6e7633628aba580c8d5867f6281d5288a","ledger":{"assumptions":[{"confidence":"given","id":"A1","kind":"statement_shape","object":"migrations/0002_change.sql:1","source":"catalog","value":"UPDATE of public.refunds"},{"confidence":"given","id":"A2","kind":"table_exists","object":"public.refunds","source":"catalog"},{"confidence":"given","id":"A3","kind":"unique_key","object":"public.refunds.refunds_pkey","source":"catalog","value":"id"},{"confidence":"given","id":"A4","kind":"index_list","object":"public.refunds","source":"catalog","value":"refunds_pkey (id)"},{"confidence":"given","id":"A5","kind":"index_exists","object":"public.refunds_pkey","source":"catalog","value":"on public.refunds"},{"confidence":"given","id":"A6","kind":"sqlstate","object":"migrations/0002_change.sql:1","source":"rehearsal","value":"428C9: column \"amount\" can only be updated to DEFAULT"},{"confidence":"given","id":"A7","kind":"column_generated","object":"public.refunds.amount","source":"catalog","value":"ALWAYS AS ((net - fee)) STORED"}],"findings":[{"claim":"statement-fails","depends_on":["A1","A6","A7"],"fix":"Correct the statement, or the way in which it is run. The error is PostgreSQL''s own.","id":"F1","message":"PostgreSQL refuses it with 428C9: `column \"amount\" can only be updated to DEFAULT`. Detail: `Column \"amount\" is a generated column.`","objects":["public.refunds.amount"],"severity":"blocking"}],"questions":[],"review_id":"d72da796-a9e0-407a-b56c-6aaa494c0e75","statement_sha256":"79ffc6b769f1d5cf8051c904088a85ad7a7a968b2cbf77ddb2b342157c0c0435","unknowns":[]},"line":1,"path":"migrations/0002_change.sql","route":"rehearsal","run":{"card_sha256":"fd9143d6f9ffef4c43629c820cfe1df6e7633628aba580c8d5867f6281d5288a","ended":"rolled_back","engine":"native","message":"column \"amount\" can only be updated to DEFAULT","pinned_version":null,"server_version":"18.6","sqlstate":"428C9"},"verdict":"fail"}],"verdict":"fail"}','[]','913f694e777d4e20b88a440fc9db3e7a30120a1d132143f6a9a46fa715df92a3','<!doctype html>','["503a5499e845e3ab5afbc67fd88f8d05842213e1e8206083f53de3fb62f45848","7fa6e9cc7d7e7f6a15e581dfd238d515b945fbf1650bb07817347332adba4dca"]',1798890854778);
INSERT INTO "reviews" VALUES('a16eeadd-fa42-4771-b847-5061f9f32d78','7/100/pull/2',7,100,'acme/shop',2,'{"installation":7,"repository_id":100,"repository":"acme/shop","number":2,"merge_group":null}','d3bb38e89b1867826e27e02e64ad47fc98038dfd','a745c01c792ffe0d52e611e4a3488952839264fa6492efa4cde2b05b91396e9f ae5fb152f90dfdc7c8f5e805aaaa14d5840162e3','6b31c6e8ec29430566300556ca190b961177260194ea9ff07a3980d467ca6d5e',49,'neutral','`owner at 2027-01-02 11:54 UTC`: `agreed in the incident`',1798890855552,'{"files":[],"findings":[],"format":1,"not_reviewed":[],"notes":["Rehearsed on PostgreSQL 18.6. Pin the version that production runs with `postgres` in `sqlvouch.toml`.","`sqlvouch fix` makes `migrations/0002_change.sql` write in batches, and then no count of its rows is needed."],"on_the_word_of":[],"review_id":"a16eeadd-fa42-4771-b847-5061f9f32d78","statements":[{"card_sha256":"fd9143d6f9ffef4c43629c820cfe1df6e7633628aba580c8d5867f6281d5288a","ledger":{"assumptions":[{"confidence":"given","id":"A1","kind":"statement_shape","object":"migrations/0002_change.sql:1","source":"catalog","value":"UPDATE of public.customers"},{"confidence":"given","id":"A2","kind":"table_exists","object":"public.customers","source":"catalog"},{"confidence":"given","id":"A3","kind":"unique_key","object":"public.customers.customers_email_key","source":"catalog","value":"email"},{"confidence":"given","id":"A4","kind":"unique_key","object":"public.customers.customers_pkey","source":"catalog","value":"id"},{"confidence":"given","id":"A5","kind":"index_list","object":"public.customers","source":"catalog","value":"customers_email_key (email); customers_pkey (id); customers_city_idx (city)"},{"confidence":"given","id":"A6","kind":"lock_mode","object":"public.customers","source":"rehearsal","value":"ROW EXCLUSIVE"},{"confidence":"given","id":"A7","kind":"table_work","object":"public.customers","source":"rehearsal","value":"read in full"}],"findings":[],"questions":[{"assume":"selectivity public.customers.email ROWS","deciding":true,"name":"public.customers.email_selectivity","query":"SELECT count(*) FROM customers WHERE lower(email) = ''a'';","text":"How many rows of `public.customers` does it write to? No key, limit or fact bounds its filter on `email`, and each row stays locked until the transaction ends."}],"review_id":"a16eeadd-fa42-4771-b847-5061f9f32d78","statement_sha256":"abc01743926906559e812c0ba1fe25545dbac2bfd1a078f0189d85c177b93cc5","unknowns":["public.customers.email_selectivity"]},"line":1,"path":"migrations/0002_change.sql","route":"rehearsal","run":{"card_sha256":"fd9143d6f9ffef4c43629c820cfe1df6e7633628aba580c8d5867f6281d5288a","ended":"rolled_back","engine":"native","message":null,"pinned_version":null,"server_version":"18.6","sqlstate":"00000"},"verdict":"held"}],"verdict":"held"}','[]','0236f300ba0242ba842c2291b527ab12cb6c7bd904384bb9b91aeead32be6268','<!doctype html>','["6b31c6e8ec29430566300556ca190b961177260194ea9ff07a3980d467ca6d5e","96f74f8204826d18e605296063dff94583af6cc0c78dcf2dc74babd9fe5f10a9"]',1798890855560);
CREATE TABLE store_versions (version BIGINT PRIMARY KEY);
INSERT INTO "store_versions" VALUES(1);
INSERT INTO "store_versions" VALUES(2);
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
CREATE INDEX reviews_by_job ON reviews (job, created_at);
CREATE INDEX reviews_by_number ON reviews (repository, number);
CREATE INDEX reviews_by_commit ON reviews (repository_id, head_sha);
CREATE INDEX jobs_by_installation ON jobs (installation, lease_until);
CREATE INDEX pull_requests_by_repository ON pull_requests (installation, repository_id);
COMMIT;
