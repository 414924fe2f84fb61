-- A version 1 store with an override, a queued job and a pending command. Its pages are cut short, and it never changes.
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
  sql_digest TEXT NOT NULL DEFAULT '',
  PRIMARY KEY (job, comment_id, position)
);
INSERT INTO "commands" VALUES('7/100/pull/1',18,0,7,100,'writer','override agreed in the incident',1798533666324,'accepted','503a5499e845e3ab5afbc67fd88f8d05842213e1e8206083f53de3fb62f45848');
INSERT INTO "commands" VALUES('7/100/pull/2',33,0,7,100,'writer','help',1798533666699,'pending','');
CREATE TABLE deliveries (
  guid TEXT PRIMARY KEY,
  received_at BIGINT NOT NULL
);
INSERT INTO "deliveries" VALUES('d1500753-58ce-4215-9901-f31bbf0363a0',1798533665275);
INSERT INTO "deliveries" VALUES('7d960ea0-44a5-4888-a950-555cef28e4a2',1798533666324);
INSERT INTO "deliveries" VALUES('ca2df355-ce19-4c3b-ae00-4409d0b488a7',1798533666696);
INSERT INTO "deliveries" VALUES('cb9de913-5ba9-4124-9c7f-a9d6686f03dd',1798533666700);
CREATE TABLE installations (
  id BIGINT PRIMARY KEY,
  served_at BIGINT NOT NULL DEFAULT 0,
  paused_until BIGINT NOT NULL DEFAULT 0
);
INSERT INTO "installations" VALUES(7,1798533666326,0);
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
INSERT INTO "jobs" VALUES('7/100/pull/2',7,100,'{"installation":7,"repository_id":100,"repository":"acme/shop","number":2,"merge_group":null}',2,0,0,'',1798533666700,'',0);
CREATE TABLE open_checks (
  job TEXT NOT NULL,
  head_sha TEXT NOT NULL,
  installation BIGINT NOT NULL,
  repository_id BIGINT NOT NULL,
  PRIMARY KEY (job, head_sha)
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
INSERT INTO "reviews" VALUES('ad2c4810-ffa7-44c0-aa4e-9ed17d330ffb','7/100/pull/1',7,100,'acme/shop',1,'{"installation":7,"repository_id":100,"repository":"acme/shop","number":1,"merge_group":null}','97ef0b7d56b74463c2da8c9fef347419e11f66fd','9c0f90418b31d81594b2ab10b8b75870e8d7202508b1e7075417097aadf81b80 ae5fb152f90dfdc7c8f5e805aaaa14d5840162e3','503a5499e845e3ab5afbc67fd88f8d05842213e1e8206083f53de3fb62f45848',7,'failure','',1798533666286,'{"files":[],"format":1,"not_reviewed":[],"notes":["Rehearsed on PostgreSQL 18.6. Pin the version that production runs with `postgres` in `sqlvouch.toml`."],"on_the_word_of":[],"review_id":"ad2c4810-ffa7-44c0-aa4e-9ed17d330ffb","statements":[{"card_sha256":"fd9143d6f9ffef4c43629c820cfe1df6e7633628aba580c8d5867f6281d5288a","ledger":{"assumptions":[{"confidence":"given","id":"A1","kind":"statement_shape","object":"migrations/0002_change.sql:1","source":"catalog","value":"UPDATE of public.refunds"},{"confidence":"given","id":"A2","kind":"table_exists","object":"public.refunds","source":"catalog"},{"confidence":"given","id":"A3","kind":"unique_key","object":"public.refunds.refunds_pkey","source":"catalog","value":"id"},{"confidence":"given","id":"A4","kind":"index_list","object":"public.refunds","source":"catalog","value":"refunds_pkey (id)"},{"confidence":"given","id":"A5","kind":"index_exists","object":"public.refunds_pkey","source":"catalog","value":"on public.refunds"},{"confidence":"given","id":"A6","kind":"column_generated","object":"public.refunds.amount","source":"catalog","value":"ALWAYS AS ((net - fee)) STORED"},{"confidence":"given","id":"A7","kind":"sqlstate","object":"migrations/0002_change.sql:1","source":"rehearsal","value":"428C9: column \"amount\" can only be updated to DEFAULT"}],"findings":[{"claim":"statement-fails","depends_on":["A6","A7"],"fix":"Correct the statement, or the way in which it is run. The error is PostgreSQL''s own.","id":"F1","message":"PostgreSQL refuses it with 428C9: `column \"amount\" can only be updated to DEFAULT`. Detail: `Column \"amount\" is a generated column.`","severity":"blocking"}],"questions":[],"review_id":"ad2c4810-ffa7-44c0-aa4e-9ed17d330ffb","statement_sha256":"79ffc6b769f1d5cf8051c904088a85ad7a7a968b2cbf77ddb2b342157c0c0435","unknowns":[]},"line":1,"path":"migrations/0002_change.sql","route":"rehearsal","run":{"card_sha256":"fd9143d6f9ffef4c43629c820cfe1df6e7633628aba580c8d5867f6281d5288a","ended":"rolled_back","engine":"native","message":"column \"amount\" can only be updated to DEFAULT","pinned_version":null,"server_version":"18.6","sqlstate":"428C9"},"verdict":"fail"}],"verdict":"fail"}','[]','1566bcd0ce1c46ae9cea1e0bed03a59422b3011abdf34700ba020d003991dd3d','<p>page</p>');
INSERT INTO "reviews" VALUES('3257010b-47b8-4754-af5d-8a7f8f6d39e5','7/100/pull/1',7,100,'acme/shop',1,'{"installation":7,"repository_id":100,"repository":"acme/shop","number":1,"merge_group":null}','97ef0b7d56b74463c2da8c9fef347419e11f66fd','1fabd51d9ee1bce0436c1e1e64d30658010cc4ac0e09d1fe3d122d22542ba147 ae5fb152f90dfdc7c8f5e805aaaa14d5840162e3','503a5499e845e3ab5afbc67fd88f8d05842213e1e8206083f53de3fb62f45848',24,'neutral','`writer at 2026-12-29 08:41 UTC`: `agreed in the incident`',1798533666607,'{"files":[],"format":1,"not_reviewed":[],"notes":["Rehearsed on PostgreSQL 18.6. Pin the version that production runs with `postgres` in `sqlvouch.toml`."],"on_the_word_of":[],"review_id":"3257010b-47b8-4754-af5d-8a7f8f6d39e5","statements":[{"card_sha256":"fd9143d6f9ffef4c43629c820cfe1df6e7633628aba580c8d5867f6281d5288a","ledger":{"assumptions":[{"confidence":"given","id":"A1","kind":"statement_shape","object":"migrations/0002_change.sql:1","source":"catalog","value":"UPDATE of public.refunds"},{"confidence":"given","id":"A2","kind":"table_exists","object":"public.refunds","source":"catalog"},{"confidence":"given","id":"A3","kind":"unique_key","object":"public.refunds.refunds_pkey","source":"catalog","value":"id"},{"confidence":"given","id":"A4","kind":"index_list","object":"public.refunds","source":"catalog","value":"refunds_pkey (id)"},{"confidence":"given","id":"A5","kind":"index_exists","object":"public.refunds_pkey","source":"catalog","value":"on public.refunds"},{"confidence":"given","id":"A6","kind":"column_generated","object":"public.refunds.amount","source":"catalog","value":"ALWAYS AS ((net - fee)) STORED"},{"confidence":"given","id":"A7","kind":"sqlstate","object":"migrations/0002_change.sql:1","source":"rehearsal","value":"428C9: column \"amount\" can only be updated to DEFAULT"}],"findings":[{"claim":"statement-fails","depends_on":["A6","A7"],"fix":"Correct the statement, or the way in which it is run. The error is PostgreSQL''s own.","id":"F1","message":"PostgreSQL refuses it with 428C9: `column \"amount\" can only be updated to DEFAULT`. Detail: `Column \"amount\" is a generated column.`","severity":"blocking"}],"questions":[],"review_id":"3257010b-47b8-4754-af5d-8a7f8f6d39e5","statement_sha256":"79ffc6b769f1d5cf8051c904088a85ad7a7a968b2cbf77ddb2b342157c0c0435","unknowns":[]},"line":1,"path":"migrations/0002_change.sql","route":"rehearsal","run":{"card_sha256":"fd9143d6f9ffef4c43629c820cfe1df6e7633628aba580c8d5867f6281d5288a","ended":"rolled_back","engine":"native","message":"column \"amount\" can only be updated to DEFAULT","pinned_version":null,"server_version":"18.6","sqlstate":"428C9"},"verdict":"fail"}],"verdict":"fail"}','[]','2918aa9197364bc88789e662c64c96bbe986280fe2a141abad05f492b547474c','<p>page</p>');
CREATE TABLE store_versions (version BIGINT PRIMARY KEY);
INSERT INTO "store_versions" VALUES(1);
CREATE INDEX reviews_by_job ON reviews (job, created_at);
CREATE INDEX reviews_by_number ON reviews (repository, number);
CREATE INDEX reviews_by_commit ON reviews (repository_id, head_sha);
COMMIT;
