-- A dump of a version 1 store, with the pages cut short. It loads on SQLite and on PostgreSQL, and never changes.
BEGIN TRANSACTION;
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
INSERT INTO "commands" VALUES('7/100/pull/1',17,0,7,100,'writer','override agreed in the incident',1798212655206,'accepted','750663ddcaa310f98b1783179d5ae58d3de8e7fe199bfb540eb776b69a7da5ed');
CREATE TABLE deliveries (
  guid TEXT PRIMARY KEY,
  received_at BIGINT NOT NULL
);
INSERT INTO "deliveries" VALUES('fc9120f1-463d-4275-88a5-7f78ad2c319c',1798212650783);
INSERT INTO "deliveries" VALUES('64476c9b-a341-40b2-9c2d-ea9c32a0112a',1798212655208);
CREATE TABLE installations (
  id BIGINT PRIMARY KEY,
  served_at BIGINT NOT NULL DEFAULT 0,
  paused_until BIGINT NOT NULL DEFAULT 0
);
INSERT INTO "installations" VALUES(7,1798212655210,0);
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
INSERT INTO "reviews" VALUES('41318b87-ce10-4c4b-9ef6-160f54b66d96','7/100/pull/1',7,100,'acme/shop',1,'{"installation":7,"repository_id":100,"repository":"acme/shop","number":1,"merge_group":null}','3a81feba075b8ca26d6f86f392ff06dfcc6b373d','f782233e7352f5e6ef39b4f3c39bd1ed92299d77475ef2445886b765623c17a9','750663ddcaa310f98b1783179d5ae58d3de8e7fe199bfb540eb776b69a7da5ed',6,'failure','',1798212655173,'{"files":[],"format":1,"not_reviewed":[],"notes":["Rehearsed on PostgreSQL 18.4. Pin the version that production runs with `postgres` in `sqlvouch.toml`."],"on_the_word_of":[],"review_id":"41318b87-ce10-4c4b-9ef6-160f54b66d96","statements":[{"card_sha256":"fd9143d6f9ffef4c43629c820cfe1df6e7633628aba580c8d5867f6281d5288a","ledger":{"assumptions":[{"confidence":"given","id":"A1","kind":"statement_shape","object":"migrations/0002_change.sql:1","source":"catalog","value":"UPDATE of public.refunds"},{"confidence":"given","id":"A2","kind":"table_exists","object":"public.refunds","source":"catalog"},{"confidence":"given","id":"A3","kind":"unique_key","object":"public.refunds.refunds_pkey","source":"catalog","value":"id"},{"confidence":"given","id":"A4","kind":"index_list","object":"public.refunds","source":"catalog","value":"refunds_pkey (id)"},{"confidence":"given","id":"A5","kind":"index_exists","object":"public.refunds_pkey","source":"catalog","value":"on public.refunds"},{"confidence":"given","id":"A6","kind":"column_generated","object":"public.refunds.amount","source":"catalog","value":"ALWAYS AS ((net - fee)) STORED"},{"confidence":"given","id":"A7","kind":"sqlstate","object":"migrations/0002_change.sql:1","source":"rehearsal","value":"428C9: column \"amount\" can only be updated to DEFAULT"}],"findings":[{"claim":"statement-fails","depends_on":["A6","A7"],"fix":"Correct the statement. The message is PostgreSQL''s own.","id":"F1","message":"PostgreSQL refuses it with 428C9: `column \"amount\" can only be updated to DEFAULT`. Detail: `Column \"amount\" is a generated column.`","severity":"blocking"}],"questions":[],"review_id":"41318b87-ce10-4c4b-9ef6-160f54b66d96","statement_sha256":"79ffc6b769f1d5cf8051c904088a85ad7a7a968b2cbf77ddb2b342157c0c0435","unknowns":[]},"line":1,"path":"migrations/0002_change.sql","route":"rehearsal","run":{"card_sha256":"fd9143d6f9ffef4c43629c820cfe1df6e7633628aba580c8d5867f6281d5288a","ended":"rolled_back","engine":"embedded","message":"column \"amount\" can only be updated to DEFAULT","pinned_version":null,"server_version":"18.4","sqlstate":"428C9"},"verdict":"fail"}],"verdict":"fail"}','[]','f4d91d3efcdb4852aec1c962aa97714becf929547f9e4ab1bbe09002a4e8bd1a','<!doctype html>');
INSERT INTO "reviews" VALUES('feb769a6-968c-4307-8fe3-4131967c5362','7/100/pull/1',7,100,'acme/shop',1,'{"installation":7,"repository_id":100,"repository":"acme/shop","number":1,"merge_group":null}','3a81feba075b8ca26d6f86f392ff06dfcc6b373d','5053d265b00e7bbf5904ba0c0d5b9e56faa2fa6dbf3210db000692c714d518a0','750663ddcaa310f98b1783179d5ae58d3de8e7fe199bfb540eb776b69a7da5ed',23,'neutral','`writer at 2026-12-25 15:30 UTC`: `agreed in the incident`',1798212656947,'{"files":[],"format":1,"not_reviewed":[],"notes":["Rehearsed on PostgreSQL 18.4. Pin the version that production runs with `postgres` in `sqlvouch.toml`."],"on_the_word_of":[],"review_id":"feb769a6-968c-4307-8fe3-4131967c5362","statements":[{"card_sha256":"fd9143d6f9ffef4c43629c820cfe1df6e7633628aba580c8d5867f6281d5288a","ledger":{"assumptions":[{"confidence":"given","id":"A1","kind":"statement_shape","object":"migrations/0002_change.sql:1","source":"catalog","value":"UPDATE of public.refunds"},{"confidence":"given","id":"A2","kind":"table_exists","object":"public.refunds","source":"catalog"},{"confidence":"given","id":"A3","kind":"unique_key","object":"public.refunds.refunds_pkey","source":"catalog","value":"id"},{"confidence":"given","id":"A4","kind":"index_list","object":"public.refunds","source":"catalog","value":"refunds_pkey (id)"},{"confidence":"given","id":"A5","kind":"index_exists","object":"public.refunds_pkey","source":"catalog","value":"on public.refunds"},{"confidence":"given","id":"A6","kind":"column_generated","object":"public.refunds.amount","source":"catalog","value":"ALWAYS AS ((net - fee)) STORED"},{"confidence":"given","id":"A7","kind":"sqlstate","object":"migrations/0002_change.sql:1","source":"rehearsal","value":"428C9: column \"amount\" can only be updated to DEFAULT"}],"findings":[{"claim":"statement-fails","depends_on":["A6","A7"],"fix":"Correct the statement. The message is PostgreSQL''s own.","id":"F1","message":"PostgreSQL refuses it with 428C9: `column \"amount\" can only be updated to DEFAULT`. Detail: `Column \"amount\" is a generated column.`","severity":"blocking"}],"questions":[],"review_id":"feb769a6-968c-4307-8fe3-4131967c5362","statement_sha256":"79ffc6b769f1d5cf8051c904088a85ad7a7a968b2cbf77ddb2b342157c0c0435","unknowns":[]},"line":1,"path":"migrations/0002_change.sql","route":"rehearsal","run":{"card_sha256":"fd9143d6f9ffef4c43629c820cfe1df6e7633628aba580c8d5867f6281d5288a","ended":"rolled_back","engine":"embedded","message":"column \"amount\" can only be updated to DEFAULT","pinned_version":null,"server_version":"18.4","sqlstate":"428C9"},"verdict":"fail"}],"verdict":"fail"}','[]','307ef7bd0abd47c981527c31b39f75a3b15736754e4c4cd7ae21726fab834453','<!doctype html>');
CREATE TABLE store_versions (version BIGINT PRIMARY KEY);
INSERT INTO "store_versions" VALUES(1);
CREATE INDEX reviews_by_job ON reviews (job, created_at);
CREATE INDEX reviews_by_number ON reviews (repository, number);
CREATE INDEX reviews_by_commit ON reviews (repository_id, head_sha);
COMMIT;
